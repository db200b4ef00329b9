# Rainbow on MountainCar-v0.
model:
  class_path: lit_rl.Rainbow
  init_args:
    head:
      init_args: {atoms: 51, v_min: -100, v_max: 0}
    exploration:
      class_path: lit_rl.EpsilonZGreedy  # noise that changes at every step never reaches the flag
      init_args: {start: 0.3, end: 0.005, decay_steps: 40000, exponent: 1.2, max_hold_steps: 40}
    hidden_sizes: [64, 64]
    n_step: 5
    normalize_obs: true
    target_tau: 0.05
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 9875}
    fast: true
data:
  env: MountainCar-v0
  total_steps: 80000
  steps_per_epoch: 10000
  capacity: 30000
  batch_size: 64
  updates_per_step: 0.125
  updates_per_batch: 64
