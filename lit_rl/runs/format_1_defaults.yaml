# The classes and functions that format 1 could name, each with its defaults then. An option that came later has the
# value that gives the behaviour of format 1.
lit_rl.ActionSequence: {length: 4, temporal_ensemble: true, decay: 0.01,
  played: null, padding: repeat}
lit_rl.Agent: {gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto,
  activation: relu, normalize_obs: false, reward_scale: 1.0, fast: false, threads: null, residual: false,
  frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false}
lit_rl.BC: {hidden_sizes: [128, 128], layer_norm: false, codec: null, augmentation: null, sampling_std: 0.1,
  normalize_obs: true, recurrence: null, gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null,
  max_grad_norm: null, encoder: auto, activation: relu, reward_scale: 1.0, fast: false, threads: null,
  residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, action_sequence: null}
lit_rl.BCQ: {constraint: {class_path: lit_rl.BatchConstraint, init_args: {threshold: 0.3, penalty_weight: 0.01}},
  n_step: 1, head: {class_path: lit_rl.MeanHead, init_args: {kappa: null}}, codec: null,
  exploration: {class_path: lit_rl.EpsilonGreedy, init_args: {start: 1.0, end: 0.05, decay_steps: 10000}},
  ensemble: null, munchausen: null, action_sequence: null, recurrence: null, imitation: null, conservative: null,
  hidden_sizes: [128, 128], layer_norm: true, dueling: true, noisy: false, double: true, cvar: null,
  value_rescaling: false, vdn: false, mixing: null, prioritized: false, augmentation: null, target_encoder: true,
  target_tau: null, target_every_updates: 1, gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null,
  max_grad_norm: null, encoder: auto, activation: relu, normalize_obs: false, reward_scale: 1.0, fast: false,
  threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.BatchConstraint: {threshold: 0.3, penalty_weight: 0.01}
lit_rl.C51: {atoms: 51, v_min: -10.0, v_max: 10.0, codec: null, exploration: {class_path: lit_rl.EpsilonGreedy,
  init_args: {start: 1.0, end: 0.05, decay_steps: 10000}}, ensemble: null, munchausen: null, action_sequence: null,
  recurrence: null, imitation: null, conservative: null, constraint: null, hidden_sizes: [128, 128], layer_norm: true,
  dueling: true, noisy: false, double: true, n_step: 3, cvar: null, value_rescaling: false, vdn: false, mixing: null,
  prioritized: false, augmentation: null, target_encoder: true, target_tau: null, target_every_updates: 1,
  gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu,
  normalize_obs: false, reward_scale: 1.0, fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.CQL: {conservative: {class_path: lit_rl.Conservative, init_args: {weight: 1.0}}, n_step: 1,
  head: {class_path: lit_rl.MeanHead, init_args: {kappa: null}}, codec: null,
  exploration: {class_path: lit_rl.EpsilonGreedy, init_args: {start: 1.0, end: 0.05, decay_steps: 10000}},
  ensemble: null, munchausen: null, action_sequence: null, recurrence: null, imitation: null, constraint: null,
  hidden_sizes: [128, 128], layer_norm: true, dueling: true, noisy: false, double: true, cvar: null,
  value_rescaling: false, vdn: false, mixing: null, prioritized: false, augmentation: null, target_encoder: true,
  target_tau: null, target_every_updates: 1, gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null,
  max_grad_norm: null, encoder: auto, activation: relu, normalize_obs: false, reward_scale: 1.0, fast: false,
  threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.CQN: {levels: 3, bins: 5, tie_tolerance: 0.0001, head: {class_path: lit_rl.MeanHead, init_args: {kappa: null}},
  exploration: {class_path: lit_rl.GaussianNoise, init_args: {std: 0.2, end_std: null, decay_steps: 100000}},
  activation: silu, ensemble: null, munchausen: null, action_sequence: null, recurrence: null, imitation: null,
  conservative: null, constraint: null, hidden_sizes: [128, 128], layer_norm: true, dueling: true, noisy: false,
  double: true, n_step: 3, cvar: null, value_rescaling: false, vdn: false, mixing: null, prioritized: false,
  augmentation: null, target_encoder: true, target_tau: null, target_every_updates: 1, gamma: 0.99, lr: 0.001,
  optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto, normalize_obs: false, reward_scale: 1.0,
  fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.CQNAS: {plan_length: 4, temporal_ensemble: true, plan_decay: 0.01, levels: 3, bins: 5, tie_tolerance: 0.0001,
  head: {class_path: lit_rl.MeanHead, init_args: {kappa: null}}, exploration: {class_path: lit_rl.GaussianNoise,
  init_args: {std: 0.2, end_std: null, decay_steps: 100000}}, activation: silu, ensemble: null, munchausen: null,
  recurrence: null, imitation: null, conservative: null, constraint: null, hidden_sizes: [128, 128], layer_norm: true,
  dueling: true, noisy: false, double: true, n_step: 3, cvar: null, value_rescaling: false, vdn: false, mixing: null,
  prioritized: false, augmentation: null, target_encoder: true, target_tau: null, target_every_updates: 1,
  gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto,
  normalize_obs: false, reward_scale: 1.0, fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false, plan_padding: repeat}
lit_rl.CategoricalHead: {atoms: 51, v_min: -10.0, v_max: 10.0}
lit_rl.CoarseToFine: {levels: 3, bins: 5, tie_tolerance: 0.0001}
lit_rl.Conservative: {weight: 1.0}
lit_rl.DQN: {kappa: null, codec: null, exploration: {class_path: lit_rl.EpsilonGreedy, init_args: {start: 1.0,
  end: 0.05, decay_steps: 10000}}, ensemble: null, munchausen: null, action_sequence: null, recurrence: null,
  imitation: null, conservative: null, constraint: null, hidden_sizes: [128, 128], layer_norm: true, dueling: true,
  noisy: false, double: true, n_step: 3, cvar: null, value_rescaling: false, vdn: false, mixing: null,
  prioritized: false, augmentation: null, target_encoder: true, target_tau: null, target_every_updates: 1,
  gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu,
  normalize_obs: false, reward_scale: 1.0, fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.Demonstrations: {dataset: null, share: 0.5, pretrain_updates: 0, relabel: false, success_return: null,
  relabel_capacity: 100000, narrow_actions: false, dataset_keys: null, dataset_split: null, clip_actions: false,
  dataset_ends: guess,
  dataset_weights: null, dataset_episodes: null, pauses: keep, interventions: false, in_replay: false, cache: null,
  cache_dir: null}
lit_rl.Ensemble: {members: 2, reduction: min, subset: null}
lit_rl.EpsilonGreedy: {start: 1.0, end: 0.05, decay_steps: 10000,
  decay_share: 0.1}
lit_rl.EpsilonLadder: {highest: 0.4, lowest: 0.01}
lit_rl.EpsilonZGreedy: {start: 1.0, end: 0.05, decay_steps: 10000, exponent: 2.0, max_hold_steps: 100,
  decay_share: 0.1}
lit_rl.Exploration: {}
lit_rl.FQF: {quantiles: 16, kappa: 1.0, fraction_lr_scale: 0.01, fraction_entropy_weight: 0.0, codec: null,
  exploration: {class_path: lit_rl.EpsilonGreedy, init_args: {start: 1.0, end: 0.05, decay_steps: 10000}},
  ensemble: null, munchausen: null, action_sequence: null, recurrence: null, imitation: null, conservative: null,
  constraint: null, hidden_sizes: [128, 128], layer_norm: true, dueling: true, noisy: false, double: true, n_step: 3,
  cvar: null, value_rescaling: false, vdn: false, mixing: null, prioritized: false, augmentation: null,
  target_encoder: true, target_tau: null, target_every_updates: 1, gamma: 0.99, lr: 0.001, optimizer: Adam,
  lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu, normalize_obs: false, reward_scale: 1.0,
  fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.GaussianNoise: {std: 0.2, end_std: null, decay_steps: 100000,
  decay_share: 1.0}
lit_rl.GriddedBox: {bins: 5}
lit_rl.Hindsight: {strategy: future, share: 0.8, achieved_key: achieved_goal, desired_key: desired_goal,
  keep_reward_difference: false}
lit_rl.IC3Net: {hidden_size: 64, recurrent: true, communication: gated, communication_passes: 1, share_passes: false,
  average_messages: true, initial_gate_rate: 0.5, team_share: 0.0, backprop_steps: 10, gamma: 1.0, codec: null,
  action_scale: 1.0, initial_std: 1.0, value_weight: 0.5, entropy_weight: 0.0, normalize_advantages: true, lr: 0.001,
  optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu, normalize_obs: false,
  reward_scale: 1.0, fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, end_entropy_weight: null}
lit_rl.IQL: {expectile: 0.7, inverse_temperature: 3.0, max_weight: 100.0, hidden_sizes: [128, 128], layer_norm: false,
  ensemble: {class_path: lit_rl.Ensemble, init_args: {members: 2, reduction: min, subset: null}}, actor_lr_scale: 1.0,
  normalize_obs: true, n_step: 1, prioritized: false, augmentation: null, target_encoder: true, target_tau: null,
  target_every_updates: 1, recurrence: null, gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null,
  max_grad_norm: null, encoder: auto, activation: relu, reward_scale: 1.0, fast: false, threads: null,
  residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false}
lit_rl.IQN: {quantiles: 16, kappa: 1.0, samples: 8, codec: null, exploration: {class_path: lit_rl.EpsilonGreedy,
  init_args: {start: 1.0, end: 0.05, decay_steps: 10000}}, ensemble: null, munchausen: null, action_sequence: null,
  recurrence: null, imitation: null, conservative: null, constraint: null, hidden_sizes: [128, 128], layer_norm: true,
  dueling: true, noisy: false, double: true, n_step: 3, cvar: null, value_rescaling: false, vdn: false, mixing: null,
  prioritized: false, augmentation: null, target_encoder: true, target_tau: null, target_every_updates: 1,
  gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu,
  normalize_obs: false, reward_scale: 1.0, fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.Imitation: {margin: 0.01, margin_weight: 1.0, dominance_weight: 0.0, relative_margin: null}
lit_rl.ImplicitQuantileHead: {quantiles: 16, kappa: 1.0, samples: 8}
lit_rl.LearnedFractionHead: {quantiles: 16, kappa: 1.0, fraction_lr_scale: 0.01, fraction_entropy_weight: 0.0}
lit_rl.MAPPO: {normalize_values: true, normalize_obs: true, entropy_weight: 0.01, hidden_sizes: [64, 64],
  layer_norm: false, passes: 10, clip_range: 0.2, gae_lambda: 0.95, max_kl: null, activation: tanh,
  max_grad_norm: 0.5, recurrence: null, codec: null, action_scale: 1.0, initial_std: 1.0, value_weight: 0.5,
  normalize_advantages: true, gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, encoder: auto,
  reward_scale: 1.0, fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, end_entropy_weight: null, magnet_weight: 0.0, magnet_tau: 0.001, communication: null,
  saturation_weight: 0.0}
lit_rl.MeanHead: {kappa: null}
lit_rl.Mixing: {width: 32, hyper_width: 64}
lit_rl.Munchausen: {temperature: 0.03, scale: 0.9, floor: -1.0}
lit_rl.OffPolicyAgent: {}
lit_rl.OfflineDataModule: {total_updates: 20000, updates_per_epoch: 2000, batch_size: 128, n_step: null,
  sampler: null, env: null, env_kwargs: null, wrappers: null, frame_stack: 1, seed: null, updates_per_batch: 1,
  observation_keys: null, success_key: null, dataset_keys: null, dataset_split: null, clip_actions: false,
  hindsight: null, hardware: false, dataset_ends: guess,
  dataset_weights: null, dataset_episodes: null, dataset_tasks: false, image_size: null, image_crop: null,
  validation_share: 0.0, pauses: keep, cache: null, cache_dir: null}
lit_rl.OnPolicyAgent: {}
lit_rl.PPO: {hidden_sizes: [64, 64], layer_norm: false, passes: 10, clip_range: 0.2, gae_lambda: 0.95, max_kl: null,
  activation: tanh, max_grad_norm: 0.5, recurrence: null, normalize_values: false, codec: null, action_scale: 1.0,
  initial_std: 1.0, value_weight: 0.5, entropy_weight: 0.0, normalize_advantages: true, gamma: 0.99, lr: 0.001,
  optimizer: Adam, lr_scheduler: null, encoder: auto, normalize_obs: false, reward_scale: 1.0, fast: false,
  threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, end_entropy_weight: null, magnet_weight: 0.0, magnet_tau: 0.001, communication: null,
  saturation_weight: 0.0}
lit_rl.PQN: {codec: null, exploration: {class_path: lit_rl.EpsilonGreedy, init_args: {start: 1.0, end: 0.1,
  decay_steps: 20000}}, recurrence: null, hidden_sizes: [64, 64], layer_norm: true, dueling: true, q_lambda: 0.8,
  passes: 4, lr: 0.003, max_grad_norm: 10.0, gamma: 0.99, optimizer: Adam, lr_scheduler: null, encoder: auto,
  activation: relu, normalize_obs: false, reward_scale: 1.0, fast: false, threads: null, residual: false,
  frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false}
lit_rl.PrioritizedSampler: {alpha: 0.5, beta_start: 0.4, beta_end: 1.0, anneal_steps: 100000, epsilon: 1.0e-06}
lit_rl.QAgent: {head: {class_path: lit_rl.MeanHead, init_args: {kappa: null}}, codec: null,
  exploration: {class_path: lit_rl.EpsilonGreedy, init_args: {start: 1.0, end: 0.05, decay_steps: 10000}},
  ensemble: null, munchausen: null, action_sequence: null, recurrence: null, imitation: null, conservative: null,
  constraint: null, hidden_sizes: [128, 128], layer_norm: true, dueling: true, noisy: false, double: true, n_step: 3,
  cvar: null, value_rescaling: false, vdn: false, mixing: null, prioritized: false, augmentation: null,
  target_encoder: true, target_tau: null, target_every_updates: 1, gamma: 0.99, lr: 0.001, optimizer: Adam,
  lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu, normalize_obs: false, reward_scale: 1.0,
  fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.QMIX: {mixing: {class_path: lit_rl.Mixing, init_args: {width: 32, hyper_width: 64}}, n_step: 1,
  head: {class_path: lit_rl.MeanHead, init_args: {kappa: null}}, codec: null,
  exploration: {class_path: lit_rl.EpsilonGreedy, init_args: {start: 1.0, end: 0.05, decay_steps: 10000}},
  ensemble: null, munchausen: null, action_sequence: null, recurrence: null, imitation: null, conservative: null,
  constraint: null, hidden_sizes: [128, 128], layer_norm: true, dueling: true, noisy: false, double: true, cvar: null,
  value_rescaling: false, vdn: false, prioritized: false, augmentation: null, target_encoder: true, target_tau: null,
  target_every_updates: 1, gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, max_grad_norm: null,
  encoder: auto, activation: relu, normalize_obs: false, reward_scale: 1.0, fast: false, threads: null,
  residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.QRDQN: {quantiles: 16, kappa: 1.0, codec: null, exploration: {class_path: lit_rl.EpsilonGreedy,
  init_args: {start: 1.0, end: 0.05, decay_steps: 10000}}, ensemble: null, munchausen: null, action_sequence: null,
  recurrence: null, imitation: null, conservative: null, constraint: null, hidden_sizes: [128, 128], layer_norm: true,
  dueling: true, noisy: false, double: true, n_step: 3, cvar: null, value_rescaling: false, vdn: false, mixing: null,
  prioritized: false, augmentation: null, target_encoder: true, target_tau: null, target_every_updates: 1,
  gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu,
  normalize_obs: false, reward_scale: 1.0, fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.QuantileHead: {quantiles: 16, kappa: 1.0}
lit_rl.R2D2: {recurrence: {class_path: lit_rl.Recurrence, init_args: {cell: lstm, hidden_size: 64, layers: 1,
  last_action: true, last_reward: false, sequence_length: 20, stride: null, burn_in: 5, stored_state: true,
  max_error_share: 0.9}}, exploration: {class_path: lit_rl.EpsilonLadder, init_args: {highest: 0.4, lowest: 0.01}},
  hidden_sizes: [64], n_step: 5, prioritized: true, value_rescaling: true, head: {class_path: lit_rl.MeanHead,
  init_args: {kappa: null}}, codec: null, ensemble: null, munchausen: null, action_sequence: null, imitation: null,
  conservative: null, constraint: null, layer_norm: true, dueling: true, noisy: false, double: true, cvar: null,
  vdn: false, mixing: null, augmentation: null, target_encoder: true, target_tau: null, target_every_updates: 1,
  gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu,
  normalize_obs: false, reward_scale: 1.0, fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.Rainbow: {head: {class_path: lit_rl.CategoricalHead, init_args: {atoms: 51, v_min: -10.0, v_max: 10.0}},
  exploration: {class_path: lit_rl.EpsilonGreedy, init_args: {start: 0.0, end: 0.0, decay_steps: 10000}}, noisy: true,
  prioritized: true, codec: null, ensemble: null, munchausen: null, action_sequence: null, recurrence: null,
  imitation: null, conservative: null, constraint: null, hidden_sizes: [128, 128], layer_norm: true, dueling: true,
  double: true, n_step: 3, cvar: null, value_rescaling: false, vdn: false, mixing: null, augmentation: null,
  target_encoder: true, target_tau: null, target_every_updates: 1, gamma: 0.99, lr: 0.001, optimizer: Adam,
  lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu, normalize_obs: false, reward_scale: 1.0,
  fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, bellman_weight: 1.0, act_with_target: false}
lit_rl.RandomShift: {pixels: 4}
lit_rl.Recurrence: {window: 64, heads: 4,
  cell: lstm, hidden_size: 64, layers: 1, last_action: true, last_reward: false,
  sequence_length: 20, stride: null, burn_in: 5, stored_state: true, max_error_share: 0.9}
lit_rl.ReplayDataModule: {total_steps: 100000, steps_per_epoch: 5000, num_envs: 8, env_kwargs: null, wrappers: null,
  frame_stack: 1, opponent: null, cooperative: false, vectorization: sync, seed: null, action_range: null,
  updates_per_batch: 1, observation_keys: null, success_key: null, hardware: false, critic_keys: null,
  bootstrap_success: false, sides: null, actors: 0,
  critic_state: null, groups: null, info_keys: null, capacity: 100000, batch_size: 128, warmup_steps: 1000,
  updates_per_step: 0.25, collect_steps: 1, n_step: null, sampler: null, demonstrations: null, save_replay: true,
  hindsight: null, image_size: null, image_crop: null}
lit_rl.RolloutDataModule: {total_steps: 100000, steps_per_epoch: 5000, num_envs: 8, env_kwargs: null, wrappers: null,
  frame_stack: 1, opponent: null, cooperative: false, vectorization: sync, seed: null, action_range: null,
  updates_per_batch: 1, observation_keys: null, success_key: null, hardware: false, critic_keys: null,
  bootstrap_success: false, sides: null, actors: 0,
  critic_state: null, groups: null, info_keys: null, rollout_length: null, batch_size: null,
  stagger: false}
lit_rl.SAC: {head: {class_path: lit_rl.MeanHead, init_args: {kappa: null}}, ensemble: {class_path: lit_rl.Ensemble,
  init_args: {members: 2, reduction: min, subset: null}}, dropped_quantiles: null, hidden_sizes: [128, 128],
  layer_norm: false, temperature: 0.2, learn_temperature: true, target_entropy: null, actor_lr_scale: 1.0,
  temperature_lr_scale: 1.0, actor_every_updates: 1, actor_hidden_sizes: null, entropy_in_target: true, n_step: 1,
  prioritized: false, augmentation: null, target_encoder: true, target_tau: null, target_every_updates: 1,
  recurrence: null, gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto,
  activation: relu, normalize_obs: false, reward_scale: 1.0, fast: false, threads: null, residual: false,
  frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, spherical: false}
lit_rl.TD3: {hidden_sizes: [128, 128], layer_norm: false, exploration: {class_path: lit_rl.GaussianNoise,
  init_args: {std: 0.1, end_std: null, decay_steps: 100000}}, target_noise: 0.2, target_noise_clip: 0.5,
  actor_every_updates: 2, actor_lr_scale: 1.0, target_tau: 0.02, target_every_updates: null,
  ensemble: {class_path: lit_rl.Ensemble, init_args: {members: 2, reduction: min, subset: null}}, n_step: 1,
  prioritized: false, augmentation: null, target_encoder: true, recurrence: null, gamma: 0.99, lr: 0.001,
  optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu, normalize_obs: false,
  reward_scale: 1.0, fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, saturation_weight: 0.0}
lit_rl.TD3BC: {q_weight: 2.5, normalize_obs: true, hidden_sizes: [128, 128], layer_norm: false,
  exploration: {class_path: lit_rl.GaussianNoise, init_args: {std: 0.1, end_std: null, decay_steps: 100000}},
  target_noise: 0.2, target_noise_clip: 0.5, actor_every_updates: 2, actor_lr_scale: 1.0, target_tau: 0.02,
  target_every_updates: null, ensemble: {class_path: lit_rl.Ensemble, init_args: {members: 2, reduction: min,
  subset: null}}, n_step: 1, prioritized: false, augmentation: null, target_encoder: true, recurrence: null,
  gamma: 0.99, lr: 0.001, optimizer: Adam, lr_scheduler: null, max_grad_norm: null, encoder: auto, activation: relu,
  reward_scale: 1.0, fast: false, threads: null, residual: false, frozen_groups: [],
  matmul_precision: highest,
  max_convolution_lr: null, embedding_size: null, split_views: false, saturation_weight: 0.0}
lit_rl.UniformSampler: {}
lit_rl.envs.ActionRepeat: {}
lit_rl.envs.AtariPreprocessing: {}
lit_rl.envs.KeepEntries: {}
lit_rl.envs.OpenSpielGame: {}
lit_rl.envs.PixelObservation: {}
lit_rl.envs.PredatorPrey: {}
lit_rl.envs.SuccessReward: {}
lit_rl.envs.TrafficJunction: {}
lit_rl.envs.perfect_tictactoe: {}
lit_rl.callbacks.AddRateCurriculum: {}
lit_rl.callbacks.Evaluation: {episodes: 10, num_envs: 10, max_episode_steps: 30000, stop_at_return: null,
  video_every_epochs: null, sampled: false, opponents: null, env: null, env_kwargs: null, wrappers: null,
  share_env: false}
lit_rl.callbacks.ProgressBar: {refresh_seconds: null}
lit_rl.callbacks.RunCheckpoint: {every_minutes: 10.0, monitor: eval/return_mean, mode: max}
lit_rl.callbacks.SelfPlay: {every_steps: 10000, pool_size: 10, share: 0.8, epsilon: 0.05}
lit_rl.callbacks.TargetUpdate: {tau: null, every_updates: null, online: null, target: null}
lit_rl.networks.MLP: {}
lit_rl.networks.ActionScale: {}
