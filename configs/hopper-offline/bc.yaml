# BC on mixed-quality Hopper data, which `python examples/make_datasets.py hopper` makes.
task: hopper-offline
model:
  class_path: lit_rl.BC
data:
  total_updates: 15000
  updates_per_epoch: 5000
