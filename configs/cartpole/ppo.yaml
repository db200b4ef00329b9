# PPO on CartPole-v1.
task: cartpole
model:
  class_path: lit_rl.PPO
  init_args:
    gamma: 0.98
    gae_lambda: 0.8
data:
  total_steps: 99840
  steps_per_epoch: 10000
  rollout_length: 64
  batch_size: 256
