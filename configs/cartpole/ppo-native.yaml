# PPO on CartPole-v1, with Gymnasium's native vector environment.
task: cartpole
model:
  class_path: lit_rl.PPO
  init_args:
    gamma: 0.98
    gae_lambda: 0.8
    passes: 4
    lr: 3e-3
data:
  vectorization: native
  total_steps: 307200
  steps_per_epoch: 30720
  num_envs: 256
  rollout_length: 16
  batch_size: 1024
