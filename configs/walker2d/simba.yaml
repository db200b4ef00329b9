# SimbaV2 on Walker2d-v5. It needs the `mujoco` extra.
model:
  class_path: lit_rl.SimbaV2
data:
  env: Walker2d-v5
  num_envs: 4
  steps_per_epoch: 10000
