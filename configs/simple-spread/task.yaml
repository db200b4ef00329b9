# What the configs of simple-spread share.
data:
  env: mpe/simple_spread-v4
