# Rainbow on Atari Pong. It needs the `atari` extra and 7.1 GB.
task: pong
model:
  class_path: lit_rl.Rainbow
data:
  updates_per_step: 0.25
  env_kwargs: {frameskip: 1}
  wrappers: [AtariPreprocessing]
  frame_stack: 4
