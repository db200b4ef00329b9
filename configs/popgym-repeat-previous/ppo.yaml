# Recurrent PPO on POPGym's RepeatPreviousEasy. It needs the `popgym` extra.
task: popgym-repeat-previous
model:
  class_path: lit_rl.PPO
  init_args:
    recurrence: {sequence_length: 16, last_action: false}
    hidden_sizes: [64]
    passes: 4
    lr: 5e-3
data:
  total_steps: 81920
  steps_per_epoch: 8192
  num_envs: 64
  rollout_length: 32
