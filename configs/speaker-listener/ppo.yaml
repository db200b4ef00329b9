# Independent PPO on MPE's simple_speaker_listener. It needs the `mpe` extra.
model:
  class_path: lit_rl.PPO
  init_args:
    gamma: 0.9
    gae_lambda: 0.8
    normalize_values: true
    normalize_obs: true
    entropy_weight: 0.01
    passes: 5
    lr: 2e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3200}
data:
  env: mpe/simple_speaker_listener-v4
  total_steps: 128000
  steps_per_epoch: 25600
  num_envs: 32
  rollout_length: 25
evaluation: {episodes: 20}
