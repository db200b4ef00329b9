# IC, with the team's return and no communication, on easy Traffic Junction.
model:
  class_path: lit_rl.IC3Net
  init_args:
    communication: none
    team_share: 1
    gamma: 0.7
    reward_scale: 0.1
    # With less of either, cars stop braking before they have learned to listen.
    value_weight: 10
    entropy_weight: 0.1
    max_grad_norm: 1
    lr: 5e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 2500}
    fast: true
data:
  env: lit_rl/TrafficJunction-v0
  env_kwargs: {difficulty: easy}
  total_steps: 1600000
  steps_per_epoch: 160000
  num_envs: 32
evaluation: {episodes: 100, num_envs: 100}
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.AddRateCurriculum
      init_args: {start: 0.1, hold_steps: 100000, ramp_steps: 500000}
