# CQN on dm_control cartpole-swingup, from state. It needs the `dmc` extra.
model:
  class_path: lit_rl.CQN
  init_args:
    normalize_obs: true
    reward_scale: 0.1
    lr: 2e-3
    hidden_sizes: [64, 64]
    n_step: 3
    target_tau: 0.1
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 24500}
    fast: true
data:
  env: dm_control/cartpole-swingup-v0
  wrappers:
    - class_path: ActionRepeat
      init_args: {repeat: 2}
  total_steps: 100000
  steps_per_epoch: 20000
  num_envs: 8
  capacity: 105000
  batch_size: 128
  warmup_steps: 2000
  updates_per_step: 0.25
  updates_per_batch: 64
evaluation:
  episodes: 4
