# PPO on CartPole-v1.
task: cartpole
model:
  class_path: lit_rl.PPO
  init_args:
    # With standardised observations, a shorter horizon or small rollouts, some seeds let the cart drift off the track.
    normalize_obs: false
    gae_lambda: 0.9
    passes: 4
    lr: 3e-3
data:
  total_steps: 307200
  steps_per_epoch: 30720
  num_envs: 64
  rollout_length: 64
  batch_size: 1024
