# FlowBC on Meta-World's pick-place, from 20 scripted demonstrations that shake and pause.
# `python examples/make_robot_datasets.py pick-place --noisy` records them. It needs the `robots` extra.
task: metaworld-pick-place-noisy
model:
  class_path: lit_rl.FlowBC
data:
  dataset: datasets/metaworld-pick-place-noisy.npz
  total_updates: 5000
  updates_per_epoch: 1250
