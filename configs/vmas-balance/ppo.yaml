# PPO on VMAS's balance, where three players lift a package together. It needs the `vmas` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    hidden_sizes: [128, 128]
    gamma: 0.95
    gae_lambda: 0.9
    passes: 4
    lr: 2e-3
data:
  env: vmas/balance
  total_steps: 640000
  steps_per_epoch: 64000
  num_envs: 512
  rollout_length: 25
  batch_size: 3200
