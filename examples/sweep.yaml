# A Weights & Biases sweep: wandb sweep examples/sweep.yaml, then wandb agent SWEEP_ID.
command:
  - lit-rl
  - fit
  - --config=cartpole/qrdqn
  - --config=wandb
  - ${args}  # last, so that the sweep's values win over the configs
method: bayes
metric:
  name: eval/return_mean
  goal: maximize
parameters:
  model.lr:
    distribution: log_uniform_values
    min: 1.0e-5
    max: 1.0e-2
  model.dueling:
    values: [true, false]
  model.hidden_sizes:
    values: [[64, 64], [128, 128]]
  model.max_grad_norm:
    values: [null, 10]
  model.n_step:
    values: [1, 3, 5]
