# What the configs of hopper share.
data:
  env: Hopper-v5
  num_envs: 4
