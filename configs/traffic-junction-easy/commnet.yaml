# CommNet, with the team's return, on easy Traffic Junction.
task: traffic-junction-easy
model:
  class_path: lit_rl.IC3Net
  init_args:
    communication: always
    team_share: 1
    average_messages: false
