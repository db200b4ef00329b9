# R2D2 on POPGym's PositionOnlyCartPoleEasy. It needs the `popgym` extra.
model:
  class_path: lit_rl.R2D2
  init_args:
    recurrence: {sequence_length: 20, burn_in: 5}
    n_step: 10
    reward_scale: 20
    normalize_obs: true
    target_tau: 0.1
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3100}
    fast: true
data:
  env: popgym-PositionOnlyCartPoleEasy-v0
  total_steps: 100000
  steps_per_epoch: 10000
  num_envs: 16
  batch_size: 32
  updates_per_step: 0.03125
  updates_per_batch: 64
