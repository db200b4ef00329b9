# What the PPO configs of traffic-junction-medium share.
model:
  init_args:
    activation: relu
    normalize_obs: false
    embedding_size: 48  # so that the 58 cells are looked up
    gamma: 0.91  # with less, a whole lane parks
    gae_lambda: 0.5
    passes: 1
    value_weight: 2
    entropy_weight: 0.02
    saturation_weight: 0.01  # or cars stop braking before they have learned to listen
    max_grad_norm: 1
    lr: 4e-3
data:
  env: lit_rl/TrafficJunction-v0
  env_kwargs: {difficulty: medium, indices: true}
  total_steps: 1200000
  steps_per_epoch: 120000
  num_envs: 256
  rollout_length: 16
  batch_size: 5120
evaluation: {episodes: 100, num_envs: 100}
