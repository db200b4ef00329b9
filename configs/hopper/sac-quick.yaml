# SAC on Hopper-v5, for a short run. It needs the `mujoco` extra.
task: hopper
model:
  class_path: lit_rl.SAC
  init_args:
    n_step: 3
    lr: 1e-3
data:
  total_steps: 60000
  steps_per_epoch: 10000
  warmup_steps: 4000
