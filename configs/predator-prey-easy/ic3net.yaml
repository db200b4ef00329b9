# IC3Net on easy Predator-Prey.
task: predator-prey-easy
model:
  class_path: lit_rl.IC3Net
  init_args:
    # With a second pass, news of the prey arrives in the step in which it is found.
    communication_passes: 2
    share_passes: true
    initial_gate_rate: 0.97
