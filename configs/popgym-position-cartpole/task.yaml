# What the configs of popgym-position-cartpole share.
model:
  init_args:
    lr: 3e-3
data:
  env: popgym-PositionOnlyCartPoleEasy-v0
