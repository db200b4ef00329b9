# PPO with attention on POPGym's RepeatPreviousMedium, a lag of 32. It needs the `popgym` extra.
task: popgym-repeat-previous-medium
model:
  class_path: lit_rl.PPO
  init_args:
    recurrence: {cell: attention, hidden_size: 32, heads: 2, window: 40, sequence_length: 64, last_action: false}
