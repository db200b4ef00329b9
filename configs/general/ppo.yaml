# PPO for a task that you have not tuned, with Box observations. Name your task with --data.env.
model:
  class_path: lit_rl.PPO
  init_args:
    normalize_obs: true
    normalize_values: true
data:
  env: Pendulum-v1
  total_steps: 100000
  # A rollout should hold whole episodes. Copies that start together would otherwise all show it the same stage.
  num_envs: 2
  rollout_length: 1024
