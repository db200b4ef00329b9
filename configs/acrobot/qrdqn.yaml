# QRDQN on Acrobot-v1.
model:
  class_path: lit_rl.QRDQN
  init_args:
    hidden_sizes: [64, 64]
    n_step: 1
    lr: 2e-3
    target_tau: 0.1
    exploration:
      init_args: {end: 0.1, decay_share: 0.25}
data:
  env: Acrobot-v1
  total_steps: 400000
  steps_per_epoch: 40000
  num_envs: 32
