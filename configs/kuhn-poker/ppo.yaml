# PPO against itself in Kuhn poker. It needs the `games` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    normalize_obs: false
    activation: relu
    gamma: 1
    clip_range: 0.1
    passes: 2
    # The entropy is then weighed in chips, and keeps the policy from circling round the equilibrium.
    normalize_advantages: false
    entropy_weight: 0.3
    end_entropy_weight: 0.05
data:
  env: openspiel/kuhn_poker
  env_kwargs: {information_state: true}
  opponent: live
  total_steps: 500000
  steps_per_epoch: 50000
  num_envs: 64
  rollout_length: 32
trainer:
  callbacks: [lit_rl.callbacks.Exploitability]
