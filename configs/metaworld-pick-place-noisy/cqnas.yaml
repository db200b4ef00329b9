# CQN-AS on Meta-World's pick-place, from 20 scripted demonstrations that shake and pause.
# `python examples/make_robot_datasets.py pick-place --noisy` records them. It needs the `robots` extra.
task: metaworld-pick-place-noisy
model:
  class_path: lit_rl.CQNAS
  init_args:
    hidden_sizes: [64, 64]
    imitation: {}
    exploration:
      init_args: {std: 0.02}
    fast: true
data:
  total_steps: 40000
  steps_per_epoch: 8000
  num_envs: 4
  demonstrations:
    dataset: datasets/metaworld-pick-place-noisy.npz
    pretrain_updates: 1000
    relabel: true
  updates_per_batch: 64
