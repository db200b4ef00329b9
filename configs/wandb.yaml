# Overlay: also log to Weights & Biases, with videos if the `video` extra is installed.
trainer:
  logger+:
    class_path: lightning.pytorch.loggers.WandbLogger
    init_args:
      project: lit_rl
