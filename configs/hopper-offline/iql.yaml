# IQL on mixed-quality Hopper data, which `python examples/make_datasets.py hopper` makes.
task: hopper-offline
model:
  class_path: lit_rl.IQL
  init_args:
    # With one-step returns it learns to lunge forward and fall.
    n_step: 20
    target_tau: 0.05
data:
  total_updates: 9000
  updates_per_epoch: 3000
