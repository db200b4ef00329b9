# What the configs of dmc-cartpole-swingup share.
model:
  init_args:
    lr: 2e-3
    hidden_sizes: [64, 64]
    target_tau: 0.1
data:
  env: dm_control/cartpole-swingup-v0
  wrappers:
    - class_path: ActionRepeat
      init_args: {repeat: 2}
  total_steps: 100000
  steps_per_epoch: 20000
  capacity: 105000
  warmup_steps: 2000
evaluation:
  episodes: 4
