# Behaviour cloning on Meta-World's push.
# `python examples/make_robot_datasets.py` records its 20 demonstrations. It needs the `robots` extra.
task: metaworld-push
model:
  class_path: lit_rl.BC
data:
  dataset: datasets/metaworld-push.npz
  total_updates: 5000
  updates_per_epoch: 1250
