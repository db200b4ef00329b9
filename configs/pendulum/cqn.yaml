# CQN on Pendulum-v1.
task: pendulum
model:
  class_path: lit_rl.CQN
  init_args:
    hidden_sizes: [64, 64]
    gamma: 0.98
    target_tau: 0.1
    lr: 3e-3
data:
  total_steps: 15000
  steps_per_epoch: 1000
  num_envs: 4
  warmup_steps: 500
  batch_size: 64
