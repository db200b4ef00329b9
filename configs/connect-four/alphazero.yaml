# AlphaZero on OpenSpiel's Connect Four, for about ten minutes. It needs the `games` extra.
model:
  class_path: lit_rl.AlphaZero
  init_args:
    normalize_obs: false
    # Games are decided by who runs out of safe moves, so their results have to reach far back.
    trace_lambda: 0.85
    value_weight: 2
    lr: 3e-3
data:
  env: openspiel/connect_four
  total_steps: 1700000
  steps_per_epoch: 170000
  num_envs: 512
  rollout_length: 16
  capacity: 262144
  batch_size: 512
  updates_per_step: 0.01
evaluation:
  episodes: 50
  num_envs: 50
  opponents: [mcts-100]
