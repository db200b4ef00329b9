# SAC on HalfCheetah-v5, for a short run. It needs the `mujoco` extra.
model:
  class_path: lit_rl.SAC
  init_args:
    hidden_sizes: [256, 256]
    layer_norm: true
    normalize_obs: true
    gamma: 0.98
    n_step: 1
    reward_scale: 0.1
    temperature: 0.02
    lr: 1e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.1, total_iters: 56000}
    fast: true
data:
  env: HalfCheetah-v5
  total_steps: 60000
  steps_per_epoch: 10000
  num_envs: 4
  batch_size: 256
  warmup_steps: 4000
  updates_per_step: 1
  updates_per_batch: 64
