# CQN on Meta-World's push, from a 64×64 camera and the arm's own state. It needs the `robots` extra and OpenGL.
# `python examples/make_robot_datasets.py push --camera` records its 20 demonstrations.
model:
  class_path: lit_rl.CQN
  init_args:
    imitation: {relative_margin: 0.1, margin_weight: 10}
    exploration:
      init_args: {std: 0.02}
    normalize_obs: true
    augmentation: {pixels: 2}
    target_encoder: false
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 9750}
    fast: true
data:
  env: metaworld/push-v3
  env_kwargs: {sparse: true, max_episode_steps: 150, camera: behindGripper}
  observation_keys: [image, arm]
  total_steps: 32000
  steps_per_epoch: 8000
  num_envs: 4
  capacity: 35000
  batch_size: 64
  demonstrations:
    dataset: datasets/metaworld-push-camera.npz
    pretrain_updates: 2000
    relabel: true
    relabel_capacity: 30000
  updates_per_batch: 64
evaluation:
  episodes: 5
