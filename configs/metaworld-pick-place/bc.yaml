# Behaviour cloning on Meta-World's pick-place.
# `python examples/make_robot_datasets.py` records its 20 demonstrations. It needs the `robots` extra.
task: metaworld-pick-place
model:
  class_path: lit_rl.BC
data:
  dataset: datasets/metaworld-pick-place.npz
  total_updates: 5000
  updates_per_epoch: 1250
