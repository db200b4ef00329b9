# What the configs of connect-four share.
model:
  init_args:
    normalize_obs: false
    hidden_sizes: [128]
    lr: 2e-3
