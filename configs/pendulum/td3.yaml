# TD3 on Pendulum-v1.
task: pendulum
model:
  class_path: lit_rl.TD3
  init_args:
    hidden_sizes: [64, 64]
    gamma: 0.98
    n_step: 3
    target_tau: 0.05
    lr: 3e-3
data:
  total_steps: 20000
  steps_per_epoch: 2000
  num_envs: 4
  warmup_steps: 500
  updates_per_step: 0.25
