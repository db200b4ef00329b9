# PPO with gated messages for predators who share the prey.
task: predator-prey-modes
model:
  class_path: lit_rl.PPO
  init_args:
    communication: {join: max, gated: true, initial_gate_rate: 0.5}
    hidden_sizes: [32]
data:
  env_kwargs: {mode: competitive}
