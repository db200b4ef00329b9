# RLPD (Ball et al., 2023) on Meta-World's push, from 20 scripted demonstrations that shake and pause.
# `python examples/make_robot_datasets.py push --noisy` records them. It needs the `robots` extra.
# It has the paper's ten critics, at half their width and batch size, and 2 updates a step where the paper has 20.
task: metaworld-push-noisy
model:
  class_path: lit_rl.SAC
  init_args:
    ensemble: {members: 10, subset: 2}
    actor_every_updates: 2
    entropy_in_target: false
    target_entropy: -2
    n_step: 3
data:
  total_steps: 40000
  steps_per_epoch: 10000
  num_envs: 4
  updates_per_step: 2
  demonstrations: {dataset: datasets/metaworld-push-noisy.npz}
