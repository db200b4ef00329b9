# MAPPO on MPE's simple_spread. It needs the `mpe` extra.
task: simple-spread
model:
  class_path: lit_rl.MAPPO
  init_args:
    gamma: 0.9
    gae_lambda: 0.8
    passes: 5
    lr: 2e-3
data:
  total_steps: 150400
  steps_per_epoch: 30400
  num_envs: 32
  rollout_length: 25
evaluation: {episodes: 20}
