# CQN on Meta-World's push, from a 64×64 camera and the arm's own state. It needs the `robots` extra and OpenGL.
# `python examples/make_robot_datasets.py push --camera` records its 20 demonstrations.
task: metaworld-push-camera
model:
  class_path: lit_rl.CQN
  init_args:
    imitation: {margin_weight: 10}
    exploration:
      init_args: {std: 0.02}
    target_encoder: false
data:
  updates_per_step: 0.25
  total_steps: 32000
  steps_per_epoch: 8000
  num_envs: 4
  capacity: 35000
  demonstrations:
    dataset: datasets/metaworld-push-camera.npz
    pretrain_updates: 2000
    relabel: true
    relabel_capacity: 30000
