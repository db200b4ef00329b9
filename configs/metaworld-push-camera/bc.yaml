# BC on Meta-World's push, from a 64×64 camera and the arm's own state. It needs the `robots` extra and OpenGL.
# `python examples/make_robot_datasets.py push --camera` records its 20 demonstrations.
task: metaworld-push-camera
model:
  class_path: lit_rl.BC
data:
  dataset: datasets/metaworld-push-camera.npz
  total_updates: 4000
  updates_per_epoch: 2000
