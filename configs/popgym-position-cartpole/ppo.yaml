# Recurrent PPO on POPGym's PositionOnlyCartPoleEasy. It needs the `popgym` extra.
task: popgym-position-cartpole
model:
  class_path: lit_rl.PPO
  init_args:
    recurrence: {sequence_length: 8}
    hidden_sizes: [64]
    gamma: 0.98
    gae_lambda: 0.9
    passes: 4
data:
  total_steps: 102400
  steps_per_epoch: 10240
  num_envs: 64
  rollout_length: 32
