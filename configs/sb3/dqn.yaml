# DQN with the defaults of Stable-Baselines3. Name your task with --data.env.
model:
  class_path: lit_rl.DQN
  init_args:
    normalize_obs: false
    reward_scale: 1
    lr_scheduler: null
    hidden_sizes: [64, 64]
    layer_norm: false
    dueling: false
    double: false
    n_step: 1
    kappa: 1
    lr: 1e-4
    max_convolution_lr: null
    max_grad_norm: 10
    target_tau: 1
    target_every_updates: 2500
data:
  env: CartPole-v1
  total_steps: 100000
  num_envs: 1
  capacity: 1000000
  batch_size: 32
  warmup_steps: 100
  updates_per_step: 0.25
