# Overlay: also log to TensorBoard, in the run's directory. It needs the `tensorboard` extra.
trainer:
  logger+:
    class_path: lightning.pytorch.loggers.TensorBoardLogger
    init_args:
      save_dir: .
      name: tensorboard
      version: ""
      default_hp_metric: false
