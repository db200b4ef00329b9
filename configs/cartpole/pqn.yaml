# PQN on CartPole-v1, with Gymnasium's native vector environment.
model:
  class_path: lit_rl.PQN
  init_args:
    exploration:
      init_args: {start: 1, end: 0.1, decay_steps: 40000}
    q_lambda: 0.95
    passes: 2
    reward_scale: 0.1
    normalize_obs: true
    lr: 3e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 800}
data:
  env: CartPole-v1
  vectorization: native
  total_steps: 204800
  steps_per_epoch: 20480
  num_envs: 128
  rollout_length: 32
  batch_size: 512
