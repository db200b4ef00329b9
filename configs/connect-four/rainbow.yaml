# Rainbow on Connect Four against random play. It needs the `games` extra.
model:
  class_path: lit_rl.Rainbow
  init_args:
    head:
      init_args: {atoms: 21, v_min: -1, v_max: 1}
    hidden_sizes: [128]
    gamma: 0.95
    target_tau: 0.1
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3060}
data:
  env: classic/connect_four-v3
  total_steps: 50000
  steps_per_epoch: 10000
  num_envs: 16
  batch_size: 64
  updates_per_step: 0.0625
evaluation: {episodes: 100}
