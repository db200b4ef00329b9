# IC3Net on hard Traffic Junction, for a quarter of an hour. That is too short: its cars end up hardly braking.
# For a long run, raise total_steps, total_iters and the curriculum's steps alike, and set entropy_weight to 0.1.
model:
  class_path: lit_rl.IC3Net
  init_args:
    communication: always
    average_messages: false
    gamma: 0.8
    reward_scale: 0.1
    value_weight: 10
    entropy_weight: 0.02
    max_grad_norm: 1
    lr: 5e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 2500}
data:
  env: lit_rl/TrafficJunction-v0
  env_kwargs: {difficulty: hard}
  total_steps: 3200000
  steps_per_epoch: 320000
  num_envs: 16
evaluation: {episodes: 100, num_envs: 100}
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.AddRateCurriculum
      init_args: {start: 0.02, hold_steps: 600000, ramp_steps: 1200000}
