# PPO on CartPole-v1, with Gymnasium's native vector environment.
model:
  class_path: lit_rl.PPO
  init_args:
    gamma: 0.98
    gae_lambda: 0.8
    reward_scale: 0.1
    passes: 4
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 1200}
data:
  env: CartPole-v1
  vectorization: native
  total_steps: 307200
  steps_per_epoch: 30720
  num_envs: 256
  rollout_length: 16
  batch_size: 1024
