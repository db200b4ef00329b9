# DQN without memory on POPGym's RepeatPreviousEasy, for comparison. It needs the `popgym` extra.
task: popgym-repeat-previous
model:
  class_path: lit_rl.DQN
  init_args:
    hidden_sizes: [64, 64]
    n_step: 1
    target_tau: 0.1
    lr: 3e-3
data:
  total_steps: 50000
  steps_per_epoch: 5000
  num_envs: 16
  batch_size: 512
  updates_per_step: 0.03125
