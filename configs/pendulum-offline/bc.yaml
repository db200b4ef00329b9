# BC on mixed-quality Pendulum data, which `python examples/make_datasets.py` makes.
task: pendulum-offline
model:
  class_path: lit_rl.BC
