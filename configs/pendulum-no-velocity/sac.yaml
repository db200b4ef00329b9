# Recurrent SAC on a Pendulum that shows only its angle.
task: pendulum-no-velocity
model:
  class_path: lit_rl.SAC
  init_args:
    recurrence: {cell: gru, hidden_size: 32, sequence_length: 8, burn_in: 2}
