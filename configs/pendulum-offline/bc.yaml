# BC on mixed-quality Pendulum data, which `python examples/make_datasets.py` makes.
model:
  class_path: lit_rl.BC
  init_args:
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 6000}
data:
  dataset: datasets/pendulum-mixed.npz
  env: Pendulum-v1
  total_updates: 6000
  updates_per_epoch: 2000
evaluation:
  episodes: 5
