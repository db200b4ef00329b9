# PQN on CartPole-v1, with Gymnasium's native vector environment.
task: cartpole
model:
  class_path: lit_rl.PQN
  init_args:
    exploration:
      class_path: lit_rl.EpsilonLadder  # some copies go on failing, or with no replay it forgets what failure is
      init_args: {highest: 0.6}
    gamma: 0.995
    q_lambda: 0.95
    passes: 2
    lr: 2e-3
data:
  vectorization: native
  total_steps: 409600
  steps_per_epoch: 40960
  num_envs: 128
  rollout_length: 64
  batch_size: 1024
