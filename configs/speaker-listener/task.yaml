# What the configs of speaker-listener share.
model:
  init_args:
    gamma: 0.9
    # Otherwise the speaker mostly settles on one word for two of the three goals.
    activation: relu
    gae_lambda: 0.6
    entropy_weight: 0.025
    end_entropy_weight: 0.005
    lr: 2e-3
data:
  env: mpe/simple_speaker_listener-v4
  total_steps: 192000
  steps_per_epoch: 38400
  num_envs: 32
  rollout_length: 25
evaluation: {episodes: 20}
