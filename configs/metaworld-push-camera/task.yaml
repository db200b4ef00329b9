# What the configs of metaworld-push-camera share.
model:
  init_args:
    augmentation: {pixels: 2}
data:
  env: metaworld/push-v3
  env_kwargs: {sparse: true, max_episode_steps: 150, camera: behindGripper}
  observation_keys: [image, arm]
  batch_size: 64
evaluation:
  episodes: 5
