# CarRacing with a small world model, sized for less than an hour on two cores.
agent:
  algorithm:
    name: WorldModel
  rollouts:
    episodes: 100
    max_t: 320
    hold: 2
    action_range: [[-0.6, 0.6], [0.0, 0.5], [0.0, 0.1]]  # with the brake half on, as it is at random, the car crawls
  vision:
    latent_size: 12
    channels: [16, 32, 64]
    kl_weight: 0.1
    steps: 2000
    batch_size: 32
    lr: 0.002
    final_lr_factor: 0.05
  memory:
    hidden_size: 16
    mixtures: 3
    seq_len: 24
    steps: 1000
    batch_size: 32
    lr: 0.01
    final_lr_factor: 0.05
    clip_grad_val: 1.0
  controller:
    population: 16
    episodes: 1
    sigma: 0.4
    initial_action: [0.0, 0.15, 0.02]
    max_t: 600
    patience: 8
env:
  name: CarRacing-v3
  max_frame: 100_000
  action_repeat: 8
  image_crop: [0, 12, 0, 0]  # the dashboard
  image_downsize: [32, 32]
  grayscale: false
meta:
  final_eval_episodes: 10
