# PPO with the defaults of Stable-Baselines3. Name your task with --data.env.
model:
  class_path: lit_rl.PPO
  init_args:
    normalize_obs: false
    reward_scale: 1
    normalize_values: false
    lr_scheduler: null
    lr: 3e-4
    max_convolution_lr: null
    optimizer: {class_path: Adam, init_args: {eps: 1e-5}}
data:
  env: CartPole-v1
  total_steps: 100000
  num_envs: 1
  rollout_length: 2048
  batch_size: 64
