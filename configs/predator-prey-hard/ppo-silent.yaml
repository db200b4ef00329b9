# PPO without messages on hard Predator-Prey, for comparison with `ppo`.
task: predator-prey-hard
model:
  class_path: lit_rl.PPO
