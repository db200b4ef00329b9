# What the configs of pong share.
model:
  init_args:
    encoder: nature
    hidden_sizes: [512]
    layer_norm: false
    lr: 6.25e-5
    optimizer:
      class_path: Adam
      init_args: {eps: 1.5e-4}
    max_grad_norm: 10
    target_tau: 1
    target_every_updates: 2000
data:
  env: ALE/Pong-v5
  total_steps: 10000000
  steps_per_epoch: 250000
  capacity: 1000000
  batch_size: 32
  warmup_steps: 20000
