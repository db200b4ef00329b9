# CQN on dm_control walker-walk, from state. It needs the `dmc` extra.
model:
  class_path: lit_rl.CQN
  init_args:
    levels: 2
    hidden_sizes: [256, 256]
    target_tau: 0.05
    exploration:
      init_args: {std: 0.5, end_std: 0.15, decay_share: 0.4}
data:
  env: dm_control/walker-walk-v0
  wrappers:
    - class_path: ActionRepeat
      init_args: {repeat: 2}
  total_steps: 250000
  steps_per_epoch: 50000
  capacity: 255000
  warmup_steps: 2000
  updates_per_step: 0.125
evaluation:
  episodes: 4
