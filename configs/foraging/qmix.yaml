# QMIX on level-based foraging, where two players must lift each food together. It needs the `foraging` extra.
task: foraging
model:
  class_path: lit_rl.QMIX
  init_args:
    n_step: 3
