# CQN-AS on Meta-World's push, from a 64×64 camera that it learns to read. It needs the `robots` extra and OpenGL.
# `python examples/make_robot_datasets.py push --noisy --camera` records its 20 demonstrations, which shake and pause.
task: metaworld-push-noisy-camera
model:
  class_path: lit_rl.CQNAS
  init_args:
    augmentation: {pixels: 2}
