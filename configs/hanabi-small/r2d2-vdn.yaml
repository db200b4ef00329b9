# R2D2 on two-colour Hanabi, with summed values (VDN). It needs the `games` extra.
task: hanabi-small
model:
  class_path: lit_rl.R2D2
  init_args:
    recurrence: {sequence_length: 10, stride: 10, burn_in: 0}
    vdn: true
    n_step: 2
    value_rescaling: false
    exploration:
      init_args: {highest: 0.3, lowest: 0.01}
    target_tau: 0.1
    lr: 3e-3
data:
  total_steps: 400000
  steps_per_epoch: 50000
  num_envs: 64
  capacity: 200000
  warmup_steps: 5000
  updates_per_step: 0.015625
