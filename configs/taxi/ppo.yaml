# PPO on Taxi-v4, with its action masks.
task: taxi
model:
  class_path: lit_rl.PPO
  init_args:
    # With an embedding at this learning rate, some seeds never deliver from a few first states.
    embedding_size: null
    gae_lambda: 0.8
    entropy_weight: 0.03
    passes: 4
    lr: 5e-3
data:
  total_steps: 499712
  steps_per_epoch: 50000
  num_envs: 32
  rollout_length: 64
