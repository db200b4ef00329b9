# DQN on tic-tac-toe by self-play. It needs the `games` extra.
model:
  class_path: lit_rl.DQN
  init_args:
    normalize_obs: false
    n_step: 1
    target_tau: 0.2
    lr: 3e-3
    exploration:
      init_args: {end: 0.3, decay_share: 0.067}
data:
  env: classic/tictactoe-v3
  total_steps: 300000
  steps_per_epoch: 30000
  num_envs: 32
  capacity: 200000
  batch_size: 256
  updates_per_step: 0.03125
evaluation:
  episodes: 100
  opponents: [random, "lit_rl.envs:perfect_tictactoe"]
trainer:
  callbacks:
    # Weak opponents would reward moves that a strong one punishes, so the pool is small and fresh.
    - class_path: lit_rl.callbacks.SelfPlay
      init_args: {every_steps: 2000, pool_size: 4, share: 0.95, epsilon: 0.15}
