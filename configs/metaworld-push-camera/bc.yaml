# BC on Meta-World's push, from a 64×64 camera and the arm's own state. It needs the `robots` extra and OpenGL.
# `python examples/make_robot_datasets.py push --camera` records its 20 demonstrations.
model:
  class_path: lit_rl.BC
  init_args:
    augmentation: {pixels: 2}
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 4000}
data:
  dataset: datasets/metaworld-push-camera.npz
  env: metaworld/push-v3
  env_kwargs: {sparse: true, max_episode_steps: 150, camera: behindGripper}
  observation_keys: [image, arm]
  total_updates: 4000
  updates_per_epoch: 2000
  batch_size: 64
evaluation:
  episodes: 5
