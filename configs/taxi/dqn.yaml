# DQN on Taxi-v4, with its action masks.
task: taxi
model:
  class_path: lit_rl.DQN
  init_args:
    kappa: 1
    n_step: 1
    lr: 3e-3
    target_tau: 0.1
    exploration:
      init_args: {end: 0.1, decay_share: 0.5}
data:
  total_steps: 200000
  steps_per_epoch: 20000
  num_envs: 16
  capacity: 200000
  updates_per_step: 0.0625
