# CQL on mixed-quality CartPole data, which `python examples/make_datasets.py` makes.
task: cartpole-offline
model:
  class_path: lit_rl.CQL
