# DQN on Atari Pong, sized for about an hour on one CPU core. It needs the `atari` extra.
model:
  class_path: lit_rl.DQN
  init_args:
    hidden_sizes: [256]
    n_step: 5
    prioritized: true
    exploration:
      init_args: {end: 0.01, decay_share: 0.08}
    lr: 5.0e-4
    max_convolution_lr: null  # Pong's convolutions bear that rate
    max_grad_norm: 10
    target_every_updates: 250
data:
  env: ALE/Pong-v5
  env_kwargs: {frameskip: 1}
  wrappers:
    - class_path: AtariPreprocessing
      init_args: {screen_size: 64}
  frame_stack: 4
  total_steps: 1000000
  steps_per_epoch: 50000
  num_envs: 16
  capacity: 150000
  batch_size: 64
  warmup_steps: 10000
  updates_per_step: 0.125
evaluation:
  episodes: 3
