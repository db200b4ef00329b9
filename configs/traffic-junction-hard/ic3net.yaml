# IC3Net on hard Traffic Junction, for a quarter of an hour. That is too short: its cars end up hardly braking.
# For a long run, raise total_steps and set entropy_weight to 0.1.
model:
  class_path: lit_rl.IC3Net
  init_args:
    normalize_obs: false
    communication: always
    average_messages: false
    gamma: 0.8
    reward_scale: 0.1  # the value's weight is tuned to it
    value_weight: 10
    entropy_weight: 0.02
    max_grad_norm: 1
    lr: 5e-3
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
      init_args: {start: 0.02, hold_share: 0.1875, ramp_share: 0.375}
