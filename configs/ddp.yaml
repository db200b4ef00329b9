# Overlay: one rank for each GPU. On CPUs, add --trainer.devices N.
trainer:
  strategy: ddp
  devices: auto
