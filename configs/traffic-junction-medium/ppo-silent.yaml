# PPO without messages on medium Traffic Junction, for comparison with `ppo`.
task: traffic-junction-medium
model:
  class_path: lit_rl.PPO
