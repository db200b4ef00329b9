# PQN on MinAtar Breakout. It needs the `minatar` extra.
model:
  class_path: lit_rl.PQN
  init_args:
    exploration:
      init_args: {start: 1, end: 0.02, decay_steps: 200000}
    encoder: flatten
    hidden_sizes: [256, 128]
    q_lambda: 0.65
    passes: 2
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 16000}
    fast: true
data:
  env: MinAtar/Breakout-v1
  total_steps: 2048000
  steps_per_epoch: 204800
  num_envs: 128
  rollout_length: 16
  batch_size: 256
  updates_per_batch: 64
