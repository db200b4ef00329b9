# What the configs of mountaincar-sparse share.
model:
  init_args:
    head: CategoricalHead
    hidden_sizes: [64, 64]
    target_tau: 0.1
    lr: 2e-3
data:
  env: MountainCarContinuous-v0
  wrappers: [SuccessReward]
  total_steps: 30000
  steps_per_epoch: 3000
  updates_per_step: 0.125
