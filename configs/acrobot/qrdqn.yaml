# QRDQN on Acrobot-v1.
model:
  class_path: lit_rl.QRDQN
  init_args:
    hidden_sizes: [64, 64]
    n_step: 1
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 49875}
    reward_scale: 0.1
    target_tau: 0.1
    exploration:
      init_args: {end: 0.1, decay_steps: 100000}
    normalize_obs: true
    fast: true
data:
  env: Acrobot-v1
  total_steps: 400000
  steps_per_epoch: 40000
  num_envs: 32
  updates_per_step: 0.125
  updates_per_batch: 64
