# Rainbow on MinAtar Breakout. It needs the `minatar` extra.
model:
  class_path: lit_rl.Rainbow
  init_args:
    head:
      init_args: {atoms: 21, v_min: 0, v_max: 20}
    exploration:
      init_args: {start: 1, end: 0.01, decay_steps: 50000}
    encoder: flatten
    hidden_sizes: [256, 128]
    n_step: 3
    target_tau: 0.1
    lr: 1.5e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 39920}
    fast: true
data:
  env: MinAtar/Breakout-v1
  total_steps: 2560000
  steps_per_epoch: 256000
  num_envs: 64
  capacity: 200000
  batch_size: 128
  warmup_steps: 5000
  updates_per_step: 0.015625
  updates_per_batch: 64
