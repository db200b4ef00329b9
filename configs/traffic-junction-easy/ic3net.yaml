# IC3Net on easy Traffic Junction. As in the original, every car always talks.
task: traffic-junction-easy
model:
  class_path: lit_rl.IC3Net
  init_args:
    communication: always
    average_messages: false
