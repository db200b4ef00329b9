# What the configs of traffic-junction-hard share.
model:
  init_args:
    activation: relu
    normalize_obs: false
    gamma: 0.95  # with less, cars may park
    gae_lambda: 0.5
    passes: 1
    value_weight: 2
    entropy_weight: 0.02
    saturation_weight: 0.01  # or cars stop braking before they have learned to listen
    max_grad_norm: 1
    lr: 4e-3
data:
  env: lit_rl/TrafficJunction-v0
  env_kwargs: {difficulty: hard, indices: true}
  total_steps: 2200000
  steps_per_epoch: 220000
  num_envs: 256
  rollout_length: 16
  batch_size: 10240
evaluation: {episodes: 100, num_envs: 100}
