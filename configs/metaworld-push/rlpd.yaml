# RLPD (Ball et al., 2023) on Meta-World's push, paid only for success.
# `python examples/make_robot_datasets.py` records its 20 demonstrations. It needs the `robots` extra.
# It is cut down for a CPU: the paper has 10 critics of 256×256, and 20 updates a step with one for the actor.
model:
  class_path: lit_rl.SAC
  init_args:
    ensemble: {members: 4, subset: 2}
    layer_norm: true
    actor_every_updates: 2
    entropy_in_target: false
    target_entropy: -2
    temperature: 0.01
    normalize_obs: true
    n_step: 3
    fast: true
data:
  env: metaworld/push-v3
  env_kwargs: {sparse: true, max_episode_steps: 150}
  total_steps: 20000
  steps_per_epoch: 5000
  num_envs: 4
  updates_per_step: 1
  demonstrations: {dataset: datasets/metaworld-push.npz}
  updates_per_batch: 64
