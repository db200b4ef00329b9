# CQN on Meta-World's push, from a 64×64 camera, the arm's state and the goal. It needs the `robots` extra and OpenGL.
# `python examples/make_robot_datasets.py push --camera` records its 20 demonstrations.
model:
  class_path: lit_rl.CQN
  init_args:
    imitation: {relative_margin: 0.1}
    exploration:
      init_args: {std: 0.02}
    normalize_obs: true
    augmentation: {pixels: 2}
    target_encoder: false
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 6750}
    fast: true
data:
  env: metaworld/push-v3
  env_kwargs: {sparse: true, max_episode_steps: 150, camera: behindGripper}
  total_steps: 20000
  steps_per_epoch: 5000
  num_envs: 4
  capacity: 30000
  batch_size: 64
  demonstrations:
    dataset: datasets/metaworld-push-camera.npz
    pretrain_updates: 2000
    relabel: true
    relabel_capacity: 30000
  updates_per_batch: 64
evaluation:
  episodes: 5
