# CommNet, with the team's return and open gates, on easy Predator-Prey.
task: predator-prey-easy
model:
  class_path: lit_rl.IC3Net
  init_args:
    # For a second pass, leave share_passes off: with the team's return, shared ones make all players alike.
    communication: always
    team_share: 1
