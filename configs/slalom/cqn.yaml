# CQN on the slalom.
# `python examples/make_datasets.py` records its 100 scripted demonstrations, which pause and take six routes.
task: slalom
model:
  class_path: lit_rl.CQN
  init_args:
    imitation: {}
    exploration:
      init_args: {std: 0.05}
data:
  total_steps: 12000
  steps_per_epoch: 3000
  num_envs: 4
  demonstrations:
    dataset: datasets/slalom.npz
    pretrain_updates: 1000
    relabel: true
