# RLPD (Ball et al., 2023) on Meta-World's pick-place, from 20 scripted demonstrations that shake and pause.
# `python examples/make_robot_datasets.py pick-place --noisy` records them. It needs the `robots` extra.
# It has the paper's ten critics, at half their width and batch size, and 4 updates a step where the paper has 20.
task: metaworld-pick-place-noisy
model:
  class_path: lit_rl.SAC
  init_args:
    ensemble: {members: 10, subset: 2}
    actor_every_updates: 4
    entropy_in_target: false
    target_entropy: -2
    n_step: 3
    fast: true
data:
  total_steps: 48000
  steps_per_epoch: 8000
  num_envs: 4
  updates_per_step: 4
  demonstrations: {dataset: datasets/metaworld-pick-place-noisy.npz}
  updates_per_batch: 64
