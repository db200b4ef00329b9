# QRDQN on Acrobot-v1.
model:
  class_path: lit_rl.QRDQN
  init_args:
    hidden_sizes: [64, 64]
    n_step: 5
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 12375}
    reward_scale: 0.1
    target_tau: 0.05
    normalize_obs: true
    fast: true
data:
  env: Acrobot-v1
  total_steps: 100000
  steps_per_epoch: 10000
  updates_per_step: 0.125
  updates_per_batch: 64
