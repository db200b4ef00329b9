# IRIC, which is IC3Net without communication, on easy Traffic Junction.
task: traffic-junction-easy
model:
  class_path: lit_rl.IC3Net
  init_args:
    communication: none
