# PPO against itself in Leduc poker. Its critic sees both cards. It needs the `games` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    normalize_obs: false
    hidden_sizes: [128, 128]
    activation: relu
    gamma: 1
    gae_lambda: 0.3
    clip_range: 0.1
    passes: 3
    lr: 4e-3
    # The entropy and the magnet are then weighed in chips.
    normalize_advantages: false
    entropy_weight: 0.4
    end_entropy_weight: 0.2
    magnet_weight: 0.5
    magnet_tau: 3e-4
data:
  env: openspiel/leduc_poker
  env_kwargs: {information_state: true}
  opponent: live
  critic_state: true
  total_steps: 1600000
  steps_per_epoch: 160000
  num_envs: 64
  rollout_length: 32
trainer:
  callbacks: [lit_rl.callbacks.Exploitability]
