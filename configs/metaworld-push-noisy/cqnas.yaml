# CQN-AS on Meta-World's push, from 20 scripted demonstrations that shake and pause.
# `python examples/make_robot_datasets.py push --noisy` records them. It needs the `robots` extra.
task: metaworld-push-noisy
model:
  class_path: lit_rl.CQNAS
  init_args:
    hidden_sizes: [64, 64]
    imitation: {}
    exploration:
      init_args: {std: 0.05}
    gamma: 0.98
data:
  total_steps: 40000
  steps_per_epoch: 10000
  updates_per_step: 0.5
  num_envs: 4
  demonstrations:
    dataset: datasets/metaworld-push-noisy.npz
    pretrain_updates: 1000
    relabel: true
