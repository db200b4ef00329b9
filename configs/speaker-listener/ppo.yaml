# Independent PPO on MPE's simple_speaker_listener. It needs the `mpe` extra.
task: speaker-listener
model:
  class_path: lit_rl.PPO
