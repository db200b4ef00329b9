# PPO with messages on hard Predator-Prey.
task: predator-prey-hard
model:
  class_path: lit_rl.PPO
  init_args:
    communication: {join: max}  # a mean over nine others drowns the one who has news
    hidden_sizes: [32]
