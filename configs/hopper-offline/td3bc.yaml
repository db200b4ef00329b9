# TD3BC on mixed-quality Hopper data, which `python examples/make_datasets.py hopper` makes.
task: hopper-offline
model:
  class_path: lit_rl.TD3BC
  init_args:
    # With the usual 2.5, some seeds leave the data and fall.
    q_weight: 1
    n_step: 20
    lr: 1e-3
    target_tau: 0.05
data:
  total_updates: 8000
  updates_per_epoch: 2000
