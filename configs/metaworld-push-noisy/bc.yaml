# Behaviour cloning on Meta-World's push, from 20 scripted demonstrations that shake and pause.
# `python examples/make_robot_datasets.py push --noisy` records them. It needs the `robots` extra.
task: metaworld-push-noisy
model:
  class_path: lit_rl.BC
data:
  dataset: datasets/metaworld-push-noisy.npz
  total_updates: 5000
  updates_per_epoch: 1250
