# What the configs of popgym-repeat-previous share.
model:
  init_args:
    gamma: 0.5
data:
  env: popgym-RepeatPreviousEasy-v0
