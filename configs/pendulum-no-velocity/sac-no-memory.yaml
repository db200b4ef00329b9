# SAC without a memory on a Pendulum that shows only its angle.
task: pendulum-no-velocity
model:
  class_path: lit_rl.SAC
data:
  batch_size: 256
