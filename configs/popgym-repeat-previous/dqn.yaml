# DQN without memory on POPGym's RepeatPreviousEasy, for comparison. It needs the `popgym` extra.
model:
  class_path: lit_rl.DQN
  init_args:
    hidden_sizes: [64, 64]
    gamma: 0.5
    n_step: 1
    reward_scale: 20
    target_tau: 0.1
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 1531}
data:
  env: popgym-RepeatPreviousEasy-v0
  total_steps: 50000
  steps_per_epoch: 5000
  num_envs: 16
  batch_size: 512
  updates_per_step: 0.03125
