# PPO with an LSTM on POPGym's RepeatPreviousMedium, for comparison with `ppo`. It needs the `popgym` extra.
task: popgym-repeat-previous-medium
model:
  class_path: lit_rl.PPO
  init_args:
    recurrence: {cell: lstm, hidden_size: 32, sequence_length: 64, last_action: false}
