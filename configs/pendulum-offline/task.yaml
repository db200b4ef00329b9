# What the configs of pendulum-offline share.
data:
  dataset: datasets/pendulum-mixed.npz
  env: Pendulum-v1
  total_updates: 6000
  updates_per_epoch: 2000
evaluation:
  episodes: 5
