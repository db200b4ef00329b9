# BC on mixed-quality Hopper data, which `python examples/make_datasets.py hopper` makes.
model:
  class_path: lit_rl.BC
  init_args:
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 15000}
data:
  dataset: datasets/hopper-mixed.npz
  env: Hopper-v5
  total_updates: 15000
  updates_per_epoch: 5000
evaluation:
  episodes: 5
