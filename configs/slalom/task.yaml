# What the configs of slalom share.
data:
  env: lit_rl/Slalom-v0
evaluation:
  episodes: 20
