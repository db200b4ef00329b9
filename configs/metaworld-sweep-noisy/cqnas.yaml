# CQN-AS on Meta-World's sweep, from 20 scripted demonstrations that shake and pause.
# `python examples/make_robot_datasets.py sweep --noisy` records them. It needs the `robots` extra.
task: metaworld-sweep-noisy
model:
  class_path: lit_rl.CQNAS
  init_args:
    hidden_sizes: [64, 64]
    imitation: {}
    exploration:
      init_args: {std: 0.05}
    gamma: 0.98
data:
  total_steps: 48000
  steps_per_epoch: 12000
  updates_per_step: 0.5
  num_envs: 4
  demonstrations:
    dataset: datasets/metaworld-sweep-noisy.npz
    pretrain_updates: 1000
    relabel: true
