# PPO on CartPole-v1.
model:
  class_path: lit_rl.PPO
  init_args:
    gamma: 0.98
    gae_lambda: 0.8
    reward_scale: 0.1
    lr: 1e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3900}
data:
  env: CartPole-v1
  total_steps: 99840
  steps_per_epoch: 10000
  rollout_length: 64
  batch_size: 256
