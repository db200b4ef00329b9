# CQN on dm_control cartpole-swingup from pixels, sized for a CPU. It needs the `dmc` extra and OpenGL.
model:
  class_path: lit_rl.CQN
  init_args:
    gamma: 0.96  # a step is eight of the simulator's
    target_encoder: false
    augmentation: {pixels: 2}
    target_tau: 0.05
data:
  env: dm_control/cartpole-swingup-v0
  wrappers:
    - class_path: ActionRepeat
      init_args: {repeat: 8}
    - class_path: PixelObservation
      init_args: {size: 64, shadows: false}
  frame_stack: 3
  total_steps: 45000
  steps_per_epoch: 5000
  num_envs: 4
  batch_size: 64
  warmup_steps: 1000
  updates_per_step: 0.5
evaluation:
  episodes: 2
