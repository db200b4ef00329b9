# DQN without memory on POPGym's PositionOnlyCartPoleEasy, for comparison. It needs the `popgym` extra.
model:
  class_path: lit_rl.DQN
  init_args:
    hidden_sizes: [64, 64]
    n_step: 10
    normalize_obs: true
    reward_scale: 20
    target_tau: 0.1
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3093}
data:
  env: popgym-PositionOnlyCartPoleEasy-v0
  total_steps: 100000
  steps_per_epoch: 10000
  num_envs: 16
  batch_size: 512
  updates_per_step: 0.03125
