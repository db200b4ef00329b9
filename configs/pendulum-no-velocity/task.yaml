# What the configs of pendulum-no-velocity share.
model:
  init_args:
    hidden_sizes: [64, 64]
    gamma: 0.98
    n_step: 3
    target_tau: 0.05
    lr: 3e-3
data:
  env: Pendulum-v1
  wrappers:
    - class_path: lit_rl.envs.KeepEntries
      init_args: {entries: [0, 1]}
  total_steps: 30000
  steps_per_epoch: 3000
  updates_per_step: 0.125
