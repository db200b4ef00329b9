# IC, with the team's return and no communication, on easy Predator-Prey.
task: predator-prey-easy
model:
  class_path: lit_rl.IC3Net
  init_args:
    communication: none
    team_share: 1
