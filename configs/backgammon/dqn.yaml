# DQN on OpenSpiel's backgammon against random play. It needs the `games` extra.
task: backgammon
model:
  class_path: lit_rl.DQN
  init_args:
    hidden_sizes: [64]
    gamma: 0.98
    n_step: 4
    target_tau: 0.05
    # Decay shrinks the advantages of moves that are rarely seen, which would win the maximum by chance.
    optimizer: {class_path: AdamW, init_args: {weight_decay: 0.3}}
    lr: 2e-3
    exploration:
      init_args: {decay_share: 0.062}
data:
  total_steps: 800000
  steps_per_epoch: 100000
  num_envs: 64
  capacity: 400000
  batch_size: 256
  warmup_steps: 10000
  updates_per_step: 0.0078125
