# DQN on tic-tac-toe by self-play. It needs the `games` extra.
model:
  class_path: lit_rl.DQN
  init_args:
    gamma: 0.99
    n_step: 1
    target_tau: 0.1
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 9300}
    exploration:
      init_args: {end: 0.3, decay_steps: 20000}
data:
  env: classic/tictactoe-v3
  opponent: self
  total_steps: 150000
  steps_per_epoch: 15000
  num_envs: 16
  updates_per_step: 0.0625
evaluation:
  episodes: 100
  opponents: [random, "lit_rl.envs:perfect_tictactoe"]
