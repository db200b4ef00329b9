# CQN on MountainCarContinuous, paid only for success and without demonstrations, for comparison.
task: mountaincar-sparse
model:
  class_path: lit_rl.CQN
