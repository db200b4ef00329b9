# PPO on CartPole-v1, with Gymnasium's native vector environment.
task: cartpole
model:
  class_path: lit_rl.PPO
  init_args:
    gae_lambda: 0.9
    # With standardised observations or a shorter horizon, some seeds let the cart drift off the track.
    normalize_obs: false
    passes: 4
    lr: 3e-3
data:
  vectorization: native
  total_steps: 307200
  steps_per_epoch: 30720
  num_envs: 256
  rollout_length: 16
  batch_size: 1024
