# MAPPO on two-colour Hanabi. Its critic sees both hands. It needs the `games` extra.
task: hanabi-small
model:
  class_path: lit_rl.MAPPO
  init_args:
    hidden_sizes: [128, 128]
    activation: relu
    gamma: 0.97
    gae_lambda: 0.7
    entropy_weight: 0.03
    passes: 3
    lr: 2e-3
data:
  total_steps: 1638400
  steps_per_epoch: 163840
  num_envs: 128
  rollout_length: 16
trainer:
  # With one life, a wrong card takes all points back, and an agent that fears this stops after two or four safe cards.
  callbacks: [lit_rl.callbacks.PenaltyCurriculum]
