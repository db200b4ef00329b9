# DQN on CartPole-v1, tuned to reach 475 early. `cartpole/dqn` ends there more surely.
model:
  class_path: lit_rl.DQN
  init_args:
    hidden_sizes: [64, 64]
    gamma: 0.995
    n_step: 10
    normalize_obs: true
    lr: 5e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3062}
    reward_scale: 0.1
    target_tau: 0.2
    exploration:
      init_args: {end: 0.05, decay_steps: 5000}
data:
  env: CartPole-v1
  total_steps: 50000
  steps_per_epoch: 4000
  num_envs: 16
  updates_per_step: 0.0625
