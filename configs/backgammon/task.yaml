# What the configs of backgammon share.
model:
  init_args:
    normalize_obs: false
data:
  env: openspiel/backgammon
evaluation: {episodes: 100, num_envs: 50}
