# IRIC, which is IC3Net without communication, on easy Predator-Prey.
task: predator-prey-easy
model:
  class_path: lit_rl.IC3Net
  init_args:
    communication: none
