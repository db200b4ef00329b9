# CQN on Meta-World's pick-place, paid only for success, with no demonstrations. It needs the `robots` extra.
task: metaworld-pick-place
model:
  class_path: lit_rl.CQN
data:
  total_steps: 20000
  steps_per_epoch: 5000
  num_envs: 4
