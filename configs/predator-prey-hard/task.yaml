# What the configs of predator-prey-hard share.
model:
  init_args:
    activation: relu
    gamma: 0.95
    gae_lambda: 0.8
    passes: 1
    value_weight: 1
    entropy_weight: 0.01
    max_grad_norm: 1
    lr: 3e-3
data:
  env: lit_rl/PredatorPrey-v0
  env_kwargs: {difficulty: hard, indices: true}
  total_steps: 1500000
  steps_per_epoch: 150000
  num_envs: 128
  rollout_length: 16
  batch_size: 2560
evaluation: {episodes: 100, num_envs: 100}
