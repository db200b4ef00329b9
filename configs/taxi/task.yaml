# What the configs of taxi share.
model:
  init_args:
    hidden_sizes: [64]
    gamma: 0.95
    fast: true
data:
  env: Taxi-v4
  updates_per_batch: 64
