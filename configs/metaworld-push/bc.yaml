# Behaviour cloning on Meta-World's push.
# `python examples/make_robot_datasets.py` records its 20 demonstrations. It needs the `robots` extra.
model:
  class_path: lit_rl.BC
  init_args:
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 5000}
data:
  dataset: datasets/metaworld-push.npz
  env: metaworld/push-v3
  env_kwargs: {sparse: true, max_episode_steps: 150}
  total_updates: 5000
  updates_per_epoch: 1250
