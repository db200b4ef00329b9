# Recurrent PPO on POPGym's RepeatPreviousEasy. It needs the `popgym` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    recurrence: {sequence_length: 16, last_action: false}
    hidden_sizes: [64]
    gamma: 0.5
    reward_scale: 20
    passes: 4
    lr: 5e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 640}
data:
  env: popgym-RepeatPreviousEasy-v0
  total_steps: 81920
  steps_per_epoch: 8192
  num_envs: 64
  rollout_length: 32
