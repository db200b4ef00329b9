# Recurrent PPO on POPGym's PositionOnlyCartPoleEasy. It needs the `popgym` extra.
task: popgym-position-cartpole
model:
  class_path: lit_rl.PPO
  init_args:
    recurrence: {sequence_length: 16}
    hidden_sizes: [64]
    passes: 4
    # Once no episode fails, advantages are noise. Scaled up, here or by Adam, they push the policy off again.
    normalize_advantages: false
    optimizer: {class_path: Adam, init_args: {eps: 1.0e-3}}
    lr: 1.5e-3
data:
  total_steps: 307200
  steps_per_epoch: 30720
  num_envs: 64
  rollout_length: 32
