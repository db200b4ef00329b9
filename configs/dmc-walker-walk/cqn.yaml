# CQN on dm_control walker-walk, from state. It needs the `dmc` extra.
model:
  class_path: lit_rl.CQN
  init_args:
    normalize_obs: true
    reward_scale: 0.1
    lr: 1e-3
    levels: 2
    hidden_sizes: [256, 256]
    n_step: 3
    target_tau: 0.05
    exploration:
      init_args: {std: 0.5, end_std: 0.15, decay_steps: 100000}
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 31000}
    fast: true
data:
  env: dm_control/walker-walk-v0
  wrappers:
    - class_path: ActionRepeat
      init_args: {repeat: 2}
  total_steps: 250000
  steps_per_epoch: 50000
  num_envs: 8
  capacity: 255000
  batch_size: 128
  warmup_steps: 2000
  updates_per_step: 0.125
  updates_per_batch: 64
evaluation:
  episodes: 4
