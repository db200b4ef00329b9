# DQN on Taxi-v4, with its action masks.
model:
  class_path: lit_rl.DQN
  init_args:
    kappa: 1
    hidden_sizes: [64]
    gamma: 0.95
    n_step: 1
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 12437}
    reward_scale: 0.1
    target_tau: 0.1
    exploration:
      init_args: {end: 0.1, decay_steps: 100000}
    fast: true
data:
  env: Taxi-v4
  total_steps: 200000
  steps_per_epoch: 20000
  num_envs: 16
  capacity: 200000
  updates_per_step: 0.0625
  updates_per_batch: 64
