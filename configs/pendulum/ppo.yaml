# PPO on Pendulum-v1.
task: pendulum
model:
  class_path: lit_rl.PPO
  init_args:
    gamma: 0.95
    gae_lambda: 0.9
    lr: 2e-3
data:
  total_steps: 198656
  steps_per_epoch: 20000
  num_envs: 16
  batch_size: 256
