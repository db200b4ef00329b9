# CQN from pixels at the published size. It needs the `dmc` extra, OpenGL and 11 GB.
model:
  class_path: lit_rl.CQN
  init_args:
    head: CategoricalHead
    encoder: drq
    target_encoder: false
    augmentation: {pixels: 4}
    hidden_sizes: [512, 512]
    exploration:
      init_args: {std: 0.1}
    lr: 1e-4
data:
  env: dm_control/cartpole-swingup-v0
  wrappers:
    - class_path: ActionRepeat
      init_args: {repeat: 2}
    - PixelObservation
  frame_stack: 3
  total_steps: 500000
  steps_per_epoch: 10000
  num_envs: 4
  capacity: 500000
  batch_size: 256
  warmup_steps: 2000
  updates_per_step: 0.5
