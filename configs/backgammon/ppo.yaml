# PPO on OpenSpiel's backgammon against random play. It needs the `games` extra.
task: backgammon
model:
  class_path: lit_rl.PPO
  init_args:
    hidden_sizes: [128]
    activation: relu
    gamma: 1
    gae_lambda: 0.6
    passes: 2
    lr: 3e-3
data:
  total_steps: 1392640
  steps_per_epoch: 139264
  num_envs: 128
  rollout_length: 32
  batch_size: 1024
