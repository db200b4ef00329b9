# VDN on level-based foraging, where two players must lift each food together. It needs the `foraging` extra.
model:
  class_path: lit_rl.DQN
  init_args:
    vdn: true
    gamma: 0.95
    n_step: 3
    normalize_obs: true
    prioritized: true
    reward_scale: 10
    exploration:
      init_args: {end: 0.05, decay_steps: 250000}
    target_tau: 0.05
    lr: 1e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 36250}
data:
  env: Foraging-8x8-2p-2f-coop-v3
  total_steps: 1200000
  steps_per_epoch: 120000
  num_envs: 32
  capacity: 1000000
  warmup_steps: 40000
  updates_per_step: 0.03125
  updates_per_batch: 64
evaluation: {episodes: 40, num_envs: 40}
