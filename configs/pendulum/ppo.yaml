# PPO on Pendulum-v1.
model:
  class_path: lit_rl.PPO
  init_args:
    gamma: 0.95
    gae_lambda: 0.9
    reward_scale: 0.05
    normalize_obs: true
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 7760}
data:
  env: Pendulum-v1
  total_steps: 198656
  steps_per_epoch: 20000
  num_envs: 16
  batch_size: 256
