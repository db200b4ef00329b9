# IC3Net on hard Predator-Prey, for half an hour.
model:
  class_path: lit_rl.IC3Net
  init_args:
    normalize_obs: false
    # With a second pass, news of the prey arrives in the step in which it is found.
    communication_passes: 2
    share_passes: true
    average_messages: false
    initial_gate_rate: 0.97
    gamma: 0.92
    reward_scale: 1  # the value's weight is tuned to it
    value_weight: 10
    entropy_weight: 0.03
    max_grad_norm: 1
    lr: 3e-3
data:
  env: lit_rl/PredatorPrey-v0
  env_kwargs: {difficulty: hard}
  total_steps: 2400000
  steps_per_epoch: 240000
  num_envs: 8
evaluation: {episodes: 20, num_envs: 20}
