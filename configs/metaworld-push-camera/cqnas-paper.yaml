# CQN-AS with its authors' recipe (Seo and Abbeel, 2024), on Meta-World's push from a camera. It is meant for a GPU.
# `python examples/make_robot_datasets.py push --camera` records its 20 demonstrations.
# It needs the `robots` extra and OpenGL. The manual's page on coarse-to-fine agents lists what still differs.
task: metaworld-push-camera
model:
  class_path: lit_rl.CQNAS
  init_args:
    plan_padding: zeros
    encoder: cqnas
    hidden_sizes: [512, 512]
    head:
      class_path: lit_rl.CategoricalHead
      init_args: {atoms: 51, v_min: -2, v_max: 2}
    reward_scale: 1
    n_step: 1
    bellman_weight: 0.1
    imitation: {margin: 0.01, dominance_weight: 1}
    act_with_target: true
    exploration:
      init_args: {std: 0.01}
    augmentation: {pixels: 4}
    optimizer: {class_path: AdamW, init_args: {weight_decay: 0.1}}
    lr: 5.0e-5
    lr_scheduler: null
    normalize_obs: false
data:
  total_steps: 30000
  steps_per_epoch: 2500
  num_envs: 1
  warmup_steps: 0
  updates_per_step: 1
  batch_size: 512
  frame_stack: 8
  demonstrations:
    dataset: datasets/metaworld-push-camera.npz
    relabel: true
    in_replay: true
    narrow_actions: true
    pauses: keep
