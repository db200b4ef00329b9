# PPO with two rounds of attention on hard Traffic Junction.
task: traffic-junction-hard
model:
  class_path: lit_rl.PPO
  init_args:
    communication: {join: attention, rounds: 2, heads: 4, message_size: 48}
    hidden_sizes: [32]
