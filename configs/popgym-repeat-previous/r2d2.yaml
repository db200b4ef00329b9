# R2D2 on POPGym's RepeatPreviousEasy. It needs the `popgym` extra.
task: popgym-repeat-previous
model:
  class_path: lit_rl.R2D2
  init_args:
    recurrence: {sequence_length: 16, burn_in: 4}
    n_step: 1
    target_tau: 0.1
    lr: 3e-3
data:
  total_steps: 50000
  num_envs: 16
