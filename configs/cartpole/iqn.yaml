# IQN on CartPole-v1.
model:
  class_path: lit_rl.IQN
  init_args:
    quantiles: 8
    samples: 4
    exploration:
      class_path: lit_rl.EpsilonLadder
      init_args: {highest: 0.5}
    hidden_sizes: [64, 64]
    gamma: 0.995
    n_step: 10
    normalize_obs: true
    reward_scale: 0.1
    target_tau: 0.05
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 6125}
data:
  env: CartPole-v1
  total_steps: 50000
  updates_per_step: 0.125
