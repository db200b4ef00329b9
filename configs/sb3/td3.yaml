# TD3 with the defaults of Stable-Baselines3. Name your task with --data.env.
model:
  class_path: lit_rl.TD3
  init_args:
    normalize_obs: false
    reward_scale: 1
    lr_scheduler: null
    layer_norm: false
    saturation_weight: 0
    hidden_sizes: [400, 300]
    lr: 1e-3
    max_convolution_lr: null
    target_tau: 0.005
    exploration:
      # It has no action noise unless you give it some.
      init_args: {std: 0}
data:
  env: Pendulum-v1
  total_steps: 20000
  num_envs: 1
  capacity: 1000000
  batch_size: 256
  warmup_steps: 100
  updates_per_step: 1
