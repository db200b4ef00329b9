# CQN on Meta-World's push, paid only for success, with no demonstrations. It needs the `robots` extra.
model:
  class_path: lit_rl.CQN
  init_args:
    normalize_obs: true
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 4750}
    fast: true
data:
  env: metaworld/push-v3
  env_kwargs: {sparse: true, max_episode_steps: 150}
  total_steps: 20000
  steps_per_epoch: 5000
  num_envs: 4
  updates_per_batch: 64
