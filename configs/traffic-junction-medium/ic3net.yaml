# IC3Net on medium Traffic Junction.
model:
  class_path: lit_rl.IC3Net
  init_args:
    normalize_obs: false
    communication: always
    average_messages: false
    gamma: 0.8
    reward_scale: 0.1  # the value's weight is tuned to it
    # With less of either, cars stop braking before they have learned to listen.
    value_weight: 10
    entropy_weight: 0.1
    max_grad_norm: 1
    lr: 5e-3
data:
  env: lit_rl/TrafficJunction-v0
  env_kwargs: {difficulty: medium}
  total_steps: 10000000
  steps_per_epoch: 1000000
  num_envs: 32
evaluation: {episodes: 100, num_envs: 100}
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.AddRateCurriculum
      init_args: {start: 0.05}
