# VDN on level-based foraging, where two players must lift each food together. It needs the `foraging` extra.
task: foraging
model:
  class_path: lit_rl.DQN
  init_args:
    vdn: true
