# DQN without memory on POPGym's PositionOnlyCartPoleEasy, for comparison. It needs the `popgym` extra.
task: popgym-position-cartpole
model:
  class_path: lit_rl.DQN
  init_args:
    hidden_sizes: [64, 64]
    n_step: 10
    target_tau: 0.1
data:
  total_steps: 100000
  steps_per_epoch: 10000
  num_envs: 16
  batch_size: 512
  updates_per_step: 0.03125
