# IC3Net on medium Predator-Prey.
model:
  class_path: lit_rl.IC3Net
  init_args:
    normalize_obs: false
    # With a second pass, news of the prey arrives in the step in which it is found.
    communication_passes: 2
    share_passes: true
    # A mean over four others drowns the one who has news.
    average_messages: false
    initial_gate_rate: 0.97
    gamma: 0.85
    reward_scale: 1  # the value's weight is tuned to it
    value_weight: 10
    entropy_weight: 0.03
    max_grad_norm: 1
    lr: 4e-3
data:
  env: lit_rl/PredatorPrey-v0
  env_kwargs: {difficulty: medium}
  total_steps: 2000000
  steps_per_epoch: 200000
  num_envs: 32
evaluation: {episodes: 100, num_envs: 100}
