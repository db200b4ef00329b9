# IC3Net on easy Predator-Prey.
model:
  class_path: lit_rl.IC3Net
  init_args:
    entropy_weight: 0.01
    max_grad_norm: 1
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3000}
data:
  env: lit_rl/PredatorPrey-v0
  total_steps: 2000000
  steps_per_epoch: 200000
  num_envs: 64
evaluation: {episodes: 100, num_envs: 100}
