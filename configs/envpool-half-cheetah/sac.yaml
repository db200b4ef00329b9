# SAC on 64 copies of EnvPool's HalfCheetah. It needs the `envpool` extra.
model:
  class_path: lit_rl.SAC
  init_args:
    gamma: 0.98
    target_tau: 0.05
data:
  env: envpool/HalfCheetah-v4
  # A cheetah that lands on its back stays there, and with whole episodes that is soon most of the replay.
  env_kwargs: {max_episode_steps: 250}
  total_steps: 320000
  steps_per_epoch: 32000
  num_envs: 64
  capacity: 320000
  batch_size: 256
  warmup_steps: 6400
  updates_per_step: 0.0625
evaluation:
  env_kwargs: {max_episode_steps: 1000}
