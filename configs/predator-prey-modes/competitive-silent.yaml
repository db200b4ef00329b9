# PPO without messages, for comparison with `competitive`.
task: predator-prey-modes
model:
  class_path: lit_rl.PPO
data:
  env_kwargs: {mode: competitive}
