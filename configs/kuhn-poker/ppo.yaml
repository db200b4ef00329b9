# PPO against itself in Kuhn poker. It needs the `games` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    normalize_obs: false
    activation: relu
    gamma: 1
    clip_range: 0.1
    passes: 3
    lr: 3e-3
    # The entropy and the magnet are then weighed in chips.
    normalize_advantages: false
    entropy_weight: 0.1
    end_entropy_weight: 0.05
    magnet_weight: 0.3
    magnet_tau: 0.003
data:
  env: openspiel/kuhn_poker
  env_kwargs: {information_state: true}
  opponent: live
  total_steps: 400000
  steps_per_epoch: 40000
  num_envs: 64
  rollout_length: 32
trainer:
  callbacks: [lit_rl.callbacks.Exploitability]
