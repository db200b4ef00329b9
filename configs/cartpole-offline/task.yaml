# What the configs of cartpole-offline share.
model:
  init_args:
    hidden_sizes: [64, 64]
    # With one-step returns the score swings from one evaluation to the next.
    n_step: 5
    target_tau: 0.05
data:
  dataset: datasets/cartpole-mixed.npz
  env: CartPole-v1
  total_updates: 10000
  updates_per_epoch: 1000
