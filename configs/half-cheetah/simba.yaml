# SimbaV2 on HalfCheetah-v5. It needs the `mujoco` extra.
task: half-cheetah
model:
  class_path: lit_rl.SimbaV2
