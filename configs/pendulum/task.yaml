# What the configs of pendulum share.
data:
  env: Pendulum-v1
