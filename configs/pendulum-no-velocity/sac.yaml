# Recurrent SAC on a Pendulum that shows only its angle.
model:
  class_path: lit_rl.SAC
  init_args:
    recurrence: {cell: gru, hidden_size: 32, sequence_length: 8, burn_in: 2}
    hidden_sizes: [64, 64]
    layer_norm: true
    gamma: 0.98
    n_step: 3
    reward_scale: 0.1
    temperature: 0.05
    target_tau: 0.05
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3625}
data:
  env: Pendulum-v1
  wrappers:
    - class_path: lit_rl.envs.KeepEntries
      init_args: {entries: [0, 1]}
  total_steps: 30000
  steps_per_epoch: 3000
  num_envs: 8
  batch_size: 32
  updates_per_step: 0.125
