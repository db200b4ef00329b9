# CQN on MountainCarContinuous, paid only for success, with 20 demonstrations from `python examples/make_datasets.py`.
task: mountaincar-sparse
model:
  class_path: lit_rl.CQN
  init_args:
    imitation: {margin: 0.05, margin_weight: 10, dominance_weight: 1}
data:
  demonstrations:
    dataset: datasets/mountaincar-demos.npz
    pretrain_updates: 500
    relabel: true
    narrow_actions: true
