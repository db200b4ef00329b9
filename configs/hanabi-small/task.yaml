# What the configs of hanabi-small share.
model:
  init_args:
    normalize_obs: false
data:
  env: openspiel/hanabi
  env_kwargs: {players: 2, colors: 2, ranks: 5, hand_size: 2, max_information_tokens: 3, max_life_tokens: 1}
  cooperative: true
evaluation: {episodes: 100, num_envs: 50}
