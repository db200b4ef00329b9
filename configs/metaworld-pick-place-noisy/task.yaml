# What the configs of metaworld-pick-place-noisy share.
data:
  env: metaworld/pick-place-v3
  env_kwargs: {sparse: true, max_episode_steps: 200}
