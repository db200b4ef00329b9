# What the configs of half-cheetah share.
data:
  env: HalfCheetah-v5
  num_envs: 4
  steps_per_epoch: 10000
