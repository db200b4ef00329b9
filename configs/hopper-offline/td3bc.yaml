# TD3BC on mixed-quality Hopper data, which `python examples/make_datasets.py hopper` makes.
model:
  class_path: lit_rl.TD3BC
  init_args:
    # With the usual 2.5, some seeds leave the data and fall.
    q_weight: 1
    n_step: 20
    reward_scale: 0.05
    target_tau: 0.05
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 8000}
    fast: true
data:
  dataset: datasets/hopper-mixed.npz
  env: Hopper-v5
  total_updates: 8000
  updates_per_epoch: 2000
  updates_per_batch: 64
evaluation:
  episodes: 5
