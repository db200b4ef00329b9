# Recurrent PPO on POPGym's PositionOnlyCartPoleEasy. It needs the `popgym` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    recurrence: {sequence_length: 8}
    hidden_sizes: [64]
    gamma: 0.98
    gae_lambda: 0.9
    normalize_obs: true
    normalize_values: true
    passes: 4
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 800}
data:
  env: popgym-PositionOnlyCartPoleEasy-v0
  total_steps: 102400
  steps_per_epoch: 10240
  num_envs: 64
  rollout_length: 32
