# What the configs of popgym-repeat-previous-medium share.
model:
  init_args:
    hidden_sizes: [32]
    gamma: 0.5
    passes: 2
    entropy_weight: 0.01
    lr: 3e-3
data:
  env: popgym-RepeatPreviousMedium-v0
  total_steps: 61440
  steps_per_epoch: 6144
  num_envs: 32
  rollout_length: 64
  batch_size: 256
