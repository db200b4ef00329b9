# What the configs of predator-prey-modes share: medium Predator-Prey, in which a catch is worth more or less in company.
model:
  init_args:
    activation: relu
    gamma: 0.95
    gae_lambda: 0.8
    passes: 1
    entropy_weight: 0.01
    saturation_weight: 0.01  # or all gates open for good before it pays to close any
    max_grad_norm: 1
    lr: 3e-3
data:
  env: lit_rl/PredatorPrey-v0
  env_kwargs: {difficulty: medium, indices: true}
  total_steps: 1000000
  steps_per_epoch: 100000
  num_envs: 128
  rollout_length: 16
  batch_size: 1280
evaluation: {episodes: 100, num_envs: 100}
