# CommNet, with the team's return and open gates, on easy Predator-Prey.
task: predator-prey-easy
model:
  class_path: lit_rl.IC3Net
  init_args:
    # One pass of messages. With two, as in ic3net.yaml, most seeds collapse to random play.
    communication: always
    team_share: 1
