# TD-Gammon's method on OpenSpiel's backgammon, for about six minutes. It needs the `games` extra.
task: backgammon
model:
  class_path: lit_rl.AfterstateTD
  init_args:
    epsilon: 0
    layer_norm: false
    trace_lambda: 0.7
    lr: 1e-3
data:
  total_steps: 1500000
  steps_per_epoch: 150000
  num_envs: 64
  rollout_length: 32
  opening_moves: 0
  capacity: 32768
  updates_per_step: 0.015625
