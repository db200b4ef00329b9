# SAC on the slalom, with no data set. A scripted operator takes over now and then, but never in an evaluation.
task: slalom
model:
  class_path: lit_rl.SAC
  init_args:
    gamma: 0.97
    n_step: 3
    entropy_in_target: false
data:
  wrappers: [SlalomOperator]
  total_steps: 4000
  steps_per_epoch: 1000
  warmup_steps: 200
  demonstrations: {interventions: true}
evaluation:
  wrappers: []
