# CommNet, with the team's return and open gates, on easy Predator-Prey.
model:
  class_path: lit_rl.IC3Net
  init_args:
    # One pass of messages. With two, as in ic3net.yaml, most seeds collapse to random play.
    communication: always
    team_share: 1
    gamma: 0.9
    value_weight: 2
    entropy_weight: 0.01
    max_grad_norm: 1
    lr: 4e-3
    lr_scheduler:
      class_path: LinearLR
      init_args: {start_factor: 1, end_factor: 0.02, total_iters: 3900}
    fast: true
data:
  env: lit_rl/PredatorPrey-v0
  env_kwargs: {difficulty: easy}
  total_steps: 2500000
  steps_per_epoch: 250000
  num_envs: 64
evaluation: {episodes: 100, num_envs: 100}
