# What the configs of hopper-offline share.
data:
  dataset: datasets/hopper-mixed.npz
  env: Hopper-v5
evaluation:
  episodes: 5
