# PPO without messages on hard Traffic Junction, for comparison with `ppo`.
task: traffic-junction-hard
model:
  class_path: lit_rl.PPO
