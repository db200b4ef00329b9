# SimbaV2 on Hopper-v5. It needs the `mujoco` extra.
task: hopper
model:
  class_path: lit_rl.SimbaV2
data:
  steps_per_epoch: 10000
