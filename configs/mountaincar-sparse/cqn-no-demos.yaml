# CQN on MountainCarContinuous, paid only for success and without demonstrations, for comparison.
model:
  class_path: lit_rl.CQN
  init_args:
    head:
      class_path: CategoricalHead
      init_args: {atoms: 21, v_min: 0, v_max: 1}
    hidden_sizes: [64, 64]
    normalize_obs: true
    target_tau: 0.1
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3625}
    fast: true
data:
  env: MountainCarContinuous-v0
  wrappers: [SuccessReward]
  total_steps: 30000
  steps_per_epoch: 3000
  updates_per_step: 0.125
  updates_per_batch: 64
