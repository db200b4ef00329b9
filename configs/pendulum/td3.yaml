# TD3 on Pendulum-v1.
model:
  class_path: lit_rl.TD3
  init_args:
    hidden_sizes: [64, 64]
    layer_norm: true
    gamma: 0.98
    n_step: 3
    reward_scale: 0.1
    target_tau: 0.05
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 4875}
data:
  env: Pendulum-v1
  total_steps: 20000
  steps_per_epoch: 2000
  num_envs: 4
  warmup_steps: 500
  updates_per_step: 0.25
