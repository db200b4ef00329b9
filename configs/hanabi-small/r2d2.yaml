# R2D2 on two-colour Hanabi, with independent learners. It needs the `games` extra.
model:
  class_path: lit_rl.R2D2
  init_args:
    recurrence: {sequence_length: 10, stride: 10, burn_in: 0}
    n_step: 2
    value_rescaling: false
    exploration:
      init_args: {highest: 0.3, lowest: 0.01}
    target_tau: 0.1
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 6100}
    fast: true
data:
  env: openspiel/hanabi
  env_kwargs: {players: 2, colors: 2, ranks: 5, hand_size: 2, max_information_tokens: 3, max_life_tokens: 1}
  cooperative: true
  total_steps: 400000
  steps_per_epoch: 50000
  num_envs: 64
  capacity: 200000
  batch_size: 64
  warmup_steps: 5000
  updates_per_step: 0.015625
  updates_per_batch: 64
evaluation: {episodes: 100, num_envs: 50}
