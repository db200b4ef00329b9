# PPO with messages on hard Predator-Prey.
model:
  class_path: lit_rl.PPO
  init_args:
    communication: {join: max}
    hidden_sizes: [64]
    activation: relu
    gamma: 0.95
    gae_lambda: 0.8
    passes: 1
    entropy_weight: 0.01
    max_grad_norm: 1
    lr: 3e-3
data:
  env: lit_rl/PredatorPrey-v0
  env_kwargs: {difficulty: hard, indices: true}
  total_steps: 600000
  steps_per_epoch: 60000
  num_envs: 64
  rollout_length: 16
  batch_size: 1280
evaluation: {episodes: 100, num_envs: 100}
