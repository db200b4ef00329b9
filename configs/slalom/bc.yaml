# Behaviour cloning on the slalom.
# `python examples/make_datasets.py` records its 100 scripted demonstrations, which pause and take six routes.
task: slalom
model:
  class_path: lit_rl.BC
data:
  dataset: datasets/slalom.npz
  total_updates: 6000
  updates_per_epoch: 1500
