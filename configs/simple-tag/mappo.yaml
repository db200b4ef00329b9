# MAPPO on MPE's simple_tag, where three predators and their prey learn against each other. It needs the `mpe` extra.
model:
  class_path: lit_rl.MAPPO
  init_args:
    gamma: 0.85
    gae_lambda: 0.8
    passes: 5
    lr: 2e-3
data:
  env: mpe/simple_tag-v4
  total_steps: 100000
  steps_per_epoch: 20000
  num_envs: 32
  rollout_length: 25
evaluation:
  episodes: 20
  opponents: [{agent: random}]
