# PPO with shared parameters on MPE's simple_spread. It needs the `mpe` extra.
task: simple-spread
model:
  class_path: lit_rl.PPO
  init_args:
    gamma: 0.9
    gae_lambda: 0.8
    entropy_weight: 0.01
    passes: 5
    lr: 2e-3
data:
  total_steps: 150000
  steps_per_epoch: 15000
  num_envs: 32
  rollout_length: 25
evaluation: {episodes: 40}
