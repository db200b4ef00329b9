# QRDQN on LunarLander-v3. It needs the `box2d` extra.
model:
  class_path: lit_rl.QRDQN
  init_args:
    gamma: 0.995
    n_step: 5
    lr: 1.5e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 24875}
    reward_scale: 0.1
    target_tau: 0.03
    exploration:
      init_args: {end: 0.05, decay_steps: 30000}
    fast: true
data:
  env: LunarLander-v3
  total_steps: 200000
  steps_per_epoch: 20000
  capacity: 200000
  updates_per_step: 0.125
  updates_per_batch: 64
