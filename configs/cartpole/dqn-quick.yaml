# DQN on CartPole-v1, tuned to reach 475 early.
task: cartpole
model:
  class_path: lit_rl.DQN
  init_args:
    hidden_sizes: [64, 64]
    gamma: 0.995
    n_step: 10
    lr: 5e-3
    target_tau: 0.2
data:
  total_steps: 50000
  steps_per_epoch: 4000
  num_envs: 16
  updates_per_step: 0.0625
