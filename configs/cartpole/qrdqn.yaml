# QRDQN on CartPole-v1.
task: cartpole
model:
  class_path: lit_rl.QRDQN
  init_args:
    quantiles: 8
    hidden_sizes: [64, 64]
    gamma: 0.995
    n_step: 10
    lr: 3e-3
    target_tau: 0.05
data:
  total_steps: 50000
