# What the configs of predator-prey-easy share.
model:
  init_args:
    normalize_obs: false
    gamma: 0.9
    reward_scale: 1  # the value's weight is tuned to it
    value_weight: 2
    entropy_weight: 0.01
    max_grad_norm: 1
    lr: 4e-3
data:
  env: lit_rl/PredatorPrey-v0
  env_kwargs: {difficulty: easy}
  total_steps: 2500000
  steps_per_epoch: 250000
  num_envs: 64
evaluation: {episodes: 100, num_envs: 100}
