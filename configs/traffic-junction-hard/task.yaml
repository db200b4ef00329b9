# What the configs of traffic-junction-hard share.
model:
  init_args:
    activation: relu
    normalize_obs: false
    gamma: 0.92  # with much less, cars park, and with much more they learn slowly
    gae_lambda: 0.7
    passes: 1
    value_weight: 2
    entropy_weight: 0.02
    saturation_weight: 0.01  # or cars stop braking before they have learned to listen
    max_grad_norm: 1
    lr: 3e-3
data:
  env: lit_rl/TrafficJunction-v0
  env_kwargs: {difficulty: hard, indices: true}
  total_steps: 2000000
  steps_per_epoch: 200000
  num_envs: 256
  rollout_length: 16
  batch_size: 10240
evaluation: {episodes: 100, num_envs: 100}
