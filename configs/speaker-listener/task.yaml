# What the configs of speaker-listener share.
model:
  init_args:
    gamma: 0.9
    gae_lambda: 0.8
    passes: 5
    lr: 2e-3
data:
  env: mpe/simple_speaker_listener-v4
  total_steps: 128000
  steps_per_epoch: 25600
  num_envs: 32
  rollout_length: 25
evaluation: {episodes: 20}
