# What the configs of taxi share.
model:
  init_args:
    hidden_sizes: [64]
    gamma: 0.95
data:
  env: Taxi-v4
