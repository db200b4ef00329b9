# IQL on mixed-quality Pendulum data, which `python examples/make_datasets.py` makes.
task: pendulum-offline
model:
  class_path: lit_rl.IQL
  init_args:
    target_tau: 0.05
