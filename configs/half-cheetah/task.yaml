# What the configs of half-cheetah share.
model:
  init_args:
    fast: true
data:
  env: HalfCheetah-v5
  num_envs: 4
  steps_per_epoch: 10000
  updates_per_batch: 64
