# TD3BC on mixed-quality Pendulum data, which `python examples/make_datasets.py` makes.
model:
  class_path: lit_rl.TD3BC
  init_args:
    # Most of the data's actions are random, so the value counts ten times as much as usual.
    q_weight: 25
    reward_scale: 0.1
    target_tau: 0.05
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 6000}
    fast: true
data:
  dataset: datasets/pendulum-mixed.npz
  env: Pendulum-v1
  total_updates: 6000
  updates_per_epoch: 2000
  updates_per_batch: 64
evaluation:
  episodes: 5
