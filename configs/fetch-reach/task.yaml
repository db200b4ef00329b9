# What the configs of fetch-reach share.
model:
  init_args:
    hidden_sizes: [64, 64]
    gamma: 0.9
    target_tau: 0.05
    lr: 3e-3
data:
  env: FetchReach-v4
  total_steps: 12000
  steps_per_epoch: 2000
  num_envs: 4
  warmup_steps: 500
  updates_per_step: 0.25
  hindsight: {strategy: future}
