# What the configs of foraging share.
model:
  init_args:
    gamma: 0.95
    prioritized: true
    exploration:
      init_args: {decay_share: 0.21}
    target_tau: 0.05
data:
  env: Foraging-8x8-2p-2f-coop-v3
  total_steps: 1200000
  steps_per_epoch: 120000
  num_envs: 32
  capacity: 1000000
  warmup_steps: 40000
  updates_per_step: 0.03125
evaluation: {episodes: 40, num_envs: 40}
