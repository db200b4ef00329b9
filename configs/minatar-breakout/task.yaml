# What the configs of minatar-breakout share.
model:
  init_args:
    encoder: flatten
    hidden_sizes: [256, 128]
    fast: true
data:
  env: MinAtar/Breakout-v1
  updates_per_batch: 64
