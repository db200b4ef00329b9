# What the configs of traffic-junction-easy share.
model:
  init_args:
    normalize_obs: false
    gamma: 0.7
    reward_scale: 0.1  # the value's weight is tuned to it
    # With less of either, cars stop braking before they have learned to listen.
    value_weight: 10
    entropy_weight: 0.1
    max_grad_norm: 1
    lr: 5e-3
data:
  env: lit_rl/TrafficJunction-v0
  env_kwargs: {difficulty: easy}
  total_steps: 1600000
  steps_per_epoch: 160000
  num_envs: 32
evaluation: {episodes: 100, num_envs: 100}
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.AddRateCurriculum
      init_args: {start: 0.1}
