# SAC with the defaults of Stable-Baselines3. Name your task with --data.env.
model:
  class_path: lit_rl.SAC
  init_args:
    normalize_obs: false
    reward_scale: 1
    lr_scheduler: null
    layer_norm: false
    hidden_sizes: [256, 256]
    lr: 3e-4
    max_convolution_lr: null
    temperature: 1
    target_tau: 0.005
data:
  env: Pendulum-v1
  total_steps: 20000
  num_envs: 1
  capacity: 1000000
  batch_size: 256
  warmup_steps: 100
  updates_per_step: 1
