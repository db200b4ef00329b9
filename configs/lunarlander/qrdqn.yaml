# QRDQN on LunarLander-v3. It needs the `box2d` extra.
model:
  class_path: lit_rl.QRDQN
  init_args:
    gamma: 0.995
    n_step: 10
    lr: 1.5e-3
    # Early crashes would set a tenth of this, at which it learns more slowly to land well.
    reward_scale: 0.1
    target_tau: 0.03
    exploration:
      init_args: {end: 0.02, decay_share: 0.062}
data:
  env: LunarLander-v3
  total_steps: 480000
  steps_per_epoch: 48000
  num_envs: 16
  capacity: 300000
