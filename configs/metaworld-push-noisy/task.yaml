# What the configs of metaworld-push-noisy share.
data:
  env: metaworld/push-v3
  env_kwargs: {sparse: true, max_episode_steps: 200}
