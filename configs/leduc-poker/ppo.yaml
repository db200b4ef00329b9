# PPO against itself in Leduc poker. It needs the `games` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    normalize_obs: false
    hidden_sizes: [128, 128]
    activation: relu
    gamma: 1
    clip_range: 0.1
    passes: 2
    # The entropy is then weighed in chips, and keeps the policy from circling round the equilibrium.
    normalize_advantages: false
    entropy_weight: 1
    end_entropy_weight: 0.1
data:
  env: openspiel/leduc_poker
  env_kwargs: {information_state: true}
  opponent: live
  total_steps: 2000000
  steps_per_epoch: 200000
  num_envs: 64
  rollout_length: 32
trainer:
  callbacks: [lit_rl.callbacks.Exploitability]
