# Rainbow on Connect Four against random play. It needs the `games` extra.
task: connect-four
model:
  class_path: lit_rl.Rainbow
  init_args:
    gamma: 0.95
    target_tau: 0.1
data:
  env: classic/connect_four-v3
  total_steps: 50000
  steps_per_epoch: 10000
  num_envs: 16
  batch_size: 64
evaluation: {episodes: 100}
