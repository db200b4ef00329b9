# C51 on CartPole-v1.
task: cartpole
model:
  class_path: lit_rl.C51
  init_args:
    hidden_sizes: [64, 64]
    gamma: 0.995
    n_step: 10
    target_tau: 0.05
    lr: 3e-3
data:
  total_steps: 50000
