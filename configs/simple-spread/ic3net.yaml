# IC3Net on MPE's simple_spread. It needs the `mpe` extra.
task: simple-spread
model:
  class_path: lit_rl.IC3Net
  init_args:
    initial_gate_rate: 0.97
    gamma: 0.8
    reward_scale: 0.1  # the value's weight is tuned to it
    value_weight: 2
    entropy_weight: 0.01
    max_grad_norm: 1
    lr: 5e-3
data:
  total_steps: 300000
  steps_per_epoch: 30000
  num_envs: 8
evaluation: {episodes: 40}
