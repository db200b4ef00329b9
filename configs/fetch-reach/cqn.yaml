# CQN with hindsight on FetchReach, which pays −1 until the goal is met. It needs the `robots` extra.
task: fetch-reach
model:
  class_path: lit_rl.CQN
  init_args:
    levels: 2
    n_step: 1
