# PPO on OpenSpiel's Connect Four, against tree search with 20 simulations. It needs the `games` extra.
task: connect-four
model:
  class_path: lit_rl.PPO
  init_args:
    activation: relu
    gamma: 0.9
    gae_lambda: 0.8
    entropy_weight: 0.05
    passes: 2
data:
  env: openspiel/connect_four
  env_kwargs: {egocentric_obs_tensor: true}
  opponent: mcts-20
  total_steps: 512000
  steps_per_epoch: 51200
  num_envs: 128
  rollout_length: 16
evaluation:
  episodes: 50
  num_envs: 50
  opponents: [mcts-100]
