# SAC for a task that you have not tuned, where steps cost more than time. Name your task with --data.env.
model:
  class_path: lit_rl.SAC
  init_args:
    layer_norm: true
data:
  env: Pendulum-v1
  total_steps: 20000
  num_envs: 4
  warmup_steps: 500
  updates_per_step: 1
