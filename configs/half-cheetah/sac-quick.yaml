# SAC on HalfCheetah-v5, for a short run. It needs the `mujoco` extra.
task: half-cheetah
model:
  class_path: lit_rl.SAC
  init_args:
    hidden_sizes: [256, 256]
    gamma: 0.98
    lr: 1e-3
data:
  total_steps: 60000
  batch_size: 256
  warmup_steps: 4000
