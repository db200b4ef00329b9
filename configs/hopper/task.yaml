# What the configs of hopper share.
model:
  init_args:
    fast: true
data:
  env: Hopper-v5
  num_envs: 4
  updates_per_batch: 64
