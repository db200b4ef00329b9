# RLPD (Ball et al., 2023) on Meta-World's pick-place, paid only for success.
# `python examples/make_robot_datasets.py` records its 20 demonstrations. It needs the `robots` extra.
# It is cut down for a CPU: the paper has 10 critics of 256×256, and 20 updates a step with one for the actor.
task: metaworld-pick-place
model:
  class_path: lit_rl.SAC
  init_args:
    ensemble: {members: 4, subset: 2}
    actor_every_updates: 2
    entropy_in_target: false
    target_entropy: -2
    n_step: 3
data:
  total_steps: 20000
  steps_per_epoch: 5000
  num_envs: 4
  demonstrations: {dataset: datasets/metaworld-pick-place.npz}
