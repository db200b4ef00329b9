# TD3BC on mixed-quality Pendulum data, which `python examples/make_datasets.py` makes.
task: pendulum-offline
model:
  class_path: lit_rl.TD3BC
  init_args:
    # Most of the data's actions are random, so the value counts ten times as much as usual.
    q_weight: 25
    lr: 1e-3
    target_tau: 0.05
