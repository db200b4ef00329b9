# What the configs of metaworld-push-noisy-camera share.
model:
  init_args:
    hidden_sizes: [64, 64]
    imitation: {}
    exploration:
      init_args: {std: 0.05}
    gamma: 0.98
    target_encoder: false
data:
  env: metaworld/push-v3
  env_kwargs: {sparse: true, max_episode_steps: 200, camera: behindGripper}
  observation_keys: [image, arm]
  total_steps: 16000
  steps_per_epoch: 8000
  num_envs: 4
  batch_size: 64
  updates_per_step: 0.25
  demonstrations:
    dataset: datasets/metaworld-push-noisy-camera.npz
    pretrain_updates: 2000
    relabel: true
evaluation:
  episodes: 5
