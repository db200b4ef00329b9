# PQN on MinAtar Breakout. It needs the `minatar` extra.
task: minatar-breakout
model:
  class_path: lit_rl.PQN
  init_args:
    exploration:
      init_args: {end: 0.02, decay_share: 0.098}
    q_lambda: 0.65
    passes: 2
    lr: 2e-3
data:
  total_steps: 2048000
  steps_per_epoch: 204800
  num_envs: 128
  rollout_length: 16
  batch_size: 256
