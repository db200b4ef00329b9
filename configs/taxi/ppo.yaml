# PPO on Taxi-v4, with its action masks.
model:
  class_path: lit_rl.PPO
  init_args:
    hidden_sizes: [64]
    gamma: 0.95
    gae_lambda: 0.8
    reward_scale: 0.1
    entropy_weight: 0.03
    passes: 4
    lr: 5e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3904}
    fast: true
data:
  env: Taxi-v4
  total_steps: 499712
  steps_per_epoch: 50000
  num_envs: 32
  rollout_length: 64
  updates_per_batch: 64
