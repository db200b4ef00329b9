# PPO with attention on POPGym's RepeatPreviousMedium, a lag of 32. It needs the `popgym` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    recurrence: {cell: attention, hidden_size: 32, heads: 2, window: 40, sequence_length: 64, last_action: false}
    hidden_sizes: [32]
    gamma: 0.5
    reward_scale: 72
    passes: 2
    entropy_weight: 0.01
    lr: 3e-3
data:
  env: popgym-RepeatPreviousMedium-v0
  total_steps: 61440
  steps_per_epoch: 6144
  num_envs: 32
  rollout_length: 64
  batch_size: 256
