# DQN on OpenSpiel's backgammon against random play. It needs the `games` extra.
model:
  class_path: lit_rl.DQN
  init_args:
    hidden_sizes: [64]
    n_step: 10
    target_tau: 0.05
    lr: 1e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 6100}
    exploration:
      init_args: {end: 0.05, decay_steps: 50000}
data:
  env: openspiel/backgammon
  total_steps: 400000
  steps_per_epoch: 50000
  num_envs: 32
  capacity: 200000
  warmup_steps: 10000
  updates_per_step: 0.015625
evaluation: {episodes: 100, num_envs: 50}
