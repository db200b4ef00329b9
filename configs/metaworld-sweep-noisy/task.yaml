# What the configs of metaworld-sweep-noisy share.
data:
  env: metaworld/sweep-v3
  env_kwargs: {sparse: true, max_episode_steps: 200}
