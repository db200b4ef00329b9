# CQN-AS on dm_control cartpole-swingup, from state. It needs the `dmc` extra.
task: dmc-cartpole-swingup
model:
  class_path: lit_rl.CQNAS
  init_args:
    reward_scale: 0.1  # with `auto`, some seeds end near 700
    plan_length: 2
    levels: 2
    n_step: 5
data:
  batch_size: 64
  updates_per_step: 0.125
