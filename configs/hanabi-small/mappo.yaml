# MAPPO on two-colour Hanabi. Its critic sees both hands. It needs the `games` extra.
model:
  class_path: lit_rl.MAPPO
  init_args:
    hidden_sizes: [128, 128]
    activation: relu
    normalize_obs: false
    gamma: 0.97
    gae_lambda: 0.7
    entropy_weight: 0.03
    passes: 3
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 9600}
data:
  env: openspiel/hanabi
  env_kwargs: {players: 2, colors: 2, ranks: 5, hand_size: 2, max_information_tokens: 3, max_life_tokens: 1}
  cooperative: true
  total_steps: 1638400
  steps_per_epoch: 163840
  num_envs: 128
  rollout_length: 16
evaluation: {episodes: 100, num_envs: 50}
