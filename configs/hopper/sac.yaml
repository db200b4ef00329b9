# SAC on Hopper-v5, with the networks, rates and batch of Haarnoja et al. (2018). It needs the `mujoco` extra.
task: hopper
model:
  class_path: lit_rl.SAC
  init_args:
    hidden_sizes: [256, 256]
    layer_norm: false
    normalize_obs: false
    reward_scale: 1
    temperature: 0.2
    lr: 3e-4
    lr_scheduler: null
    target_tau: 0.005
data:
  total_steps: 200000
  steps_per_epoch: 20000
  capacity: 1000000
  batch_size: 256
  warmup_steps: 10000
