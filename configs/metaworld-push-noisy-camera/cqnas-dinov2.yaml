# CQN-AS on Meta-World's push, with a frozen DINOv2. It needs the `robots` extra, the `pretrained` one and OpenGL.
# `python examples/make_robot_datasets.py push --noisy --camera` records its 20 demonstrations, which shake and pause.
task: metaworld-push-noisy-camera
model:
  class_path: lit_rl.CQNAS
  init_args:
    encoder:
      class_path: lit_rl.Pretrained
      init_args: {name: facebook/dinov2-small, size: 70, grid: 3}
