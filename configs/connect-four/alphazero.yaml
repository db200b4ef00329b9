# AlphaZero on OpenSpiel's Connect Four, for about eight minutes. It needs the `games` extra.
model:
  class_path: lit_rl.AlphaZero
  init_args:
    normalize_obs: false
    fast: true
data:
  env: openspiel/connect_four
  total_steps: 1800000
  steps_per_epoch: 180000
  num_envs: 1024
  capacity: 131072
  batch_size: 512
  updates_per_step: 0.01
  updates_per_batch: 128
evaluation:
  episodes: 50
  num_envs: 50
  opponents: [mcts-100]
