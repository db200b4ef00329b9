# PPO on OpenSpiel's backgammon against random play. It needs the `games` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    hidden_sizes: [128]
    activation: relu
    gamma: 1
    gae_lambda: 0.6
    passes: 2
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 2720}
data:
  env: openspiel/backgammon
  total_steps: 1392640
  steps_per_epoch: 139264
  num_envs: 128
  rollout_length: 32
  batch_size: 1024
evaluation: {episodes: 100, num_envs: 50}
