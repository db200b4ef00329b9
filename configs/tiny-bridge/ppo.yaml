# PPO against itself in OpenSpiel's small bridge auction, as two partnerships. It needs the `games` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    normalize_obs: false
    activation: relu
    gamma: 1
    passes: 2
    entropy_weight: 0.1
    end_entropy_weight: 0.01
data:
  env: openspiel/tiny_bridge_4p
  env_kwargs: {information_state: true}
  opponent: live
  total_steps: 200000
  steps_per_epoch: 40000
  num_envs: 32
  rollout_length: 64
evaluation: {episodes: 100, num_envs: 50}
