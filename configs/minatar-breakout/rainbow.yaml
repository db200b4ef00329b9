# Rainbow on MinAtar Breakout. It needs the `minatar` extra.
task: minatar-breakout
model:
  class_path: lit_rl.Rainbow
  init_args:
    exploration:
      init_args: {end: 0.01, decay_share: 0.02}
    target_tau: 0.1
    lr: 1.5e-3
data:
  total_steps: 2560000
  steps_per_epoch: 256000
  num_envs: 64
  capacity: 200000
  batch_size: 128
  warmup_steps: 5000
  updates_per_step: 0.015625
