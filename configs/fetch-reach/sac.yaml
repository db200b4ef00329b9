# SAC with hindsight on FetchReach, which pays −1 until the goal is met. It needs the `robots` extra.
model:
  class_path: lit_rl.SAC
  init_args:
    hidden_sizes: [64, 64]
    gamma: 0.9
    normalize_obs: true
    temperature: 0.05
    target_tau: 0.05
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 2875}
data:
  env: FetchReach-v4
  total_steps: 12000
  steps_per_epoch: 2000
  num_envs: 4
  warmup_steps: 500
  updates_per_step: 0.25
  hindsight: {strategy: future}
