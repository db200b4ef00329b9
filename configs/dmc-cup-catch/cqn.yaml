# CQN on dm_control ball_in_cup-catch, from state. It needs the `dmc` extra.
model:
  class_path: lit_rl.CQN
  init_args:
    lr: 2e-3
    hidden_sizes: [64, 64]
    n_step: 5
    target_tau: 0.1
    exploration:
      init_args: {std: 1.0, end_std: 0.2, decay_share: 0.5}
data:
  env: dm_control/ball_in_cup-catch-v0
  wrappers:
    - class_path: ActionRepeat
      init_args: {repeat: 2}
  total_steps: 100000
  steps_per_epoch: 20000
  capacity: 105000
  warmup_steps: 2000
  updates_per_step: 0.125
evaluation:
  episodes: 4
