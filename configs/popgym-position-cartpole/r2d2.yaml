# R2D2 on POPGym's PositionOnlyCartPoleEasy. It needs the `popgym` extra.
task: popgym-position-cartpole
model:
  class_path: lit_rl.R2D2
  init_args:
    recurrence: {sequence_length: 20, burn_in: 5}
    n_step: 10
    target_tau: 0.1
data:
  total_steps: 100000
  steps_per_epoch: 10000
  num_envs: 16
