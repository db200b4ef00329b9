# Behaviour cloning on Meta-World's pick-place.
# `python examples/make_robot_datasets.py` records its 20 demonstrations. It needs the `robots` extra.
model:
  class_path: lit_rl.BC
  init_args:
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 5000}
data:
  dataset: datasets/metaworld-pick-place.npz
  env: metaworld/pick-place-v3
  env_kwargs: {sparse: true, max_episode_steps: 150}
  total_updates: 5000
  updates_per_epoch: 1250
