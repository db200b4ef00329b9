# PPO with shared parameters on MPE's simple_spread. It needs the `mpe` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    gamma: 0.9
    gae_lambda: 0.8
    reward_scale: 0.1
    normalize_obs: true
    entropy_weight: 0.01
    passes: 5
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3750}
    fast: true
data:
  env: mpe/simple_spread-v4
  total_steps: 150000
  steps_per_epoch: 15000
  num_envs: 32
  rollout_length: 25
  updates_per_batch: 64
evaluation: {episodes: 40}
