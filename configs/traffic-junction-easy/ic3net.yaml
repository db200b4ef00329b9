# IC3Net on easy Traffic Junction. As in the original, every car always talks.
model:
  class_path: lit_rl.IC3Net
  init_args:
    communication: always
    reward_scale: 0.1
    entropy_weight: 0.003
    max_grad_norm: 1
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 1563}
data:
  env: lit_rl/TrafficJunction-v0
  total_steps: 2000000
  steps_per_epoch: 200000
  num_envs: 64
evaluation: {episodes: 100, num_envs: 100}
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.AddRateCurriculum
      init_args: {start: 0.1, hold_steps: 100000, ramp_steps: 500000}
