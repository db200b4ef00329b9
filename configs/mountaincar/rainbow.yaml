# Rainbow on MountainCar-v0.
model:
  class_path: lit_rl.Rainbow
  init_args:
    exploration:
      class_path: lit_rl.EpsilonZGreedy  # noise that changes at every step never reaches the flag
      init_args: {start: 0.3, end: 0.005, decay_share: 0.5, exponent: 1.2, max_hold_steps: 40}
    hidden_sizes: [64, 64]
    n_step: 5
    target_tau: 0.05
    lr: 2e-3
data:
  env: MountainCar-v0
  total_steps: 80000
  steps_per_epoch: 10000
  capacity: 30000
  batch_size: 64
