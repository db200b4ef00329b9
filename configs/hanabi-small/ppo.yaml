# One policy for both seats of two-colour Hanabi. Its critic sees the mover's hand. It needs the `games` extra.
task: hanabi-small
model:
  class_path: lit_rl.PPO
  init_args:
    hidden_sizes: [128, 128]
    activation: relu
    gamma: 0.97
    gae_lambda: 0.7
    entropy_weight: 0.03
    passes: 3
    lr: 2e-3
data:
  opponent: live
  critic_state: true
  total_steps: 1600000
  steps_per_epoch: 160000
  num_envs: 128
  rollout_length: 16
trainer:
  # With one life, a wrong card takes all points back, and an agent that fears this never plays its fifth card.
  callbacks: [lit_rl.callbacks.PenaltyCurriculum]
