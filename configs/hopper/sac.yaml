# SAC on Hopper-v5. It needs the `mujoco` extra.
model:
  class_path: lit_rl.SAC
  init_args:
    hidden_sizes: [256, 256]
    lr: 3e-4
    target_tau: 0.005
    fast: true
data:
  env: Hopper-v5
  total_steps: 1000000
  steps_per_epoch: 20000
  num_envs: 4
  capacity: 1000000
  batch_size: 256
  warmup_steps: 10000
  updates_per_step: 1
  updates_per_batch: 64
