# IQL on mixed-quality Hopper data, which `python examples/make_datasets.py hopper` makes.
model:
  class_path: lit_rl.IQL
  init_args:
    reward_scale: 0.3
    target_tau: 0.05
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 15000}
    fast: true
data:
  dataset: datasets/hopper-mixed.npz
  env: Hopper-v5
  total_updates: 15000
  updates_per_epoch: 5000
  updates_per_batch: 64
evaluation:
  episodes: 5
