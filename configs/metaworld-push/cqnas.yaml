# CQN-AS on Meta-World's push, paid only for success.
# `python examples/make_robot_datasets.py` records its 20 demonstrations. It needs the `robots` extra.
task: metaworld-push
model:
  class_path: lit_rl.CQNAS
  init_args:
    hidden_sizes: [64, 64]
    imitation: {}
    exploration:
      init_args: {std: 0.02}
data:
  total_steps: 20000
  steps_per_epoch: 5000
  num_envs: 4
  demonstrations:
    dataset: datasets/metaworld-push.npz
    pretrain_updates: 1000
    relabel: true
