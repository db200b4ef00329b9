# AlphaZero with its defaults, on OpenSpiel's Breakthrough on 6×6. It needs the `games` extra.
model:
  class_path: lit_rl.AlphaZero
data:
  env: openspiel/breakthrough
  env_kwargs: {rows: 6, columns: 6}
  total_steps: 300000
  steps_per_epoch: 50000
evaluation:
  episodes: 20
  num_envs: 20
  opponents: [mcts-100]
