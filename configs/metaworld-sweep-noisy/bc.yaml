# Behaviour cloning on Meta-World's sweep, from 20 scripted demonstrations that shake and pause.
# `python examples/make_robot_datasets.py sweep --noisy` records them. It needs the `robots` extra.
task: metaworld-sweep-noisy
model:
  class_path: lit_rl.BC
data:
  dataset: datasets/metaworld-sweep-noisy.npz
  total_updates: 5000
  updates_per_epoch: 1250
