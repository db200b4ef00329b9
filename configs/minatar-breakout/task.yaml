# What the configs of minatar-breakout share.
model:
  init_args:
    encoder: flatten
    hidden_sizes: [256, 128]
data:
  env: MinAtar/Breakout-v1
