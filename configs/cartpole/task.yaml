# What the configs of cartpole share.
data:
  env: CartPole-v1
