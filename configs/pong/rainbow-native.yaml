# `pong/rainbow` on ALE's own vector environment, which collects faster but cannot resume exactly or be filmed.
task: pong
model:
  class_path: lit_rl.Rainbow
data:
  updates_per_step: 0.25
  vectorization: native
  env_kwargs: {episodic_life: true}
