# BCQ on mixed-quality CartPole data, which `python examples/make_datasets.py` makes.
model:
  class_path: lit_rl.BCQ
  init_args:
    hidden_sizes: [64, 64]
    normalize_obs: true
    # With one-step returns the score swings from one evaluation to the next.
    n_step: 5
    target_tau: 0.05
    lr: 1e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 10000}
data:
  dataset: datasets/cartpole-mixed.npz
  env: CartPole-v1
  total_updates: 10000
  updates_per_epoch: 1000
