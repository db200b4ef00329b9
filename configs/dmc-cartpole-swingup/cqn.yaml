# CQN on dm_control cartpole-swingup, from state. It needs the `dmc` extra.
task: dmc-cartpole-swingup
model:
  class_path: lit_rl.CQN
