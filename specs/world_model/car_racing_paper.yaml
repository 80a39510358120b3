# CarRacing at the size of Ha and Schmidhuber (2018). It passes `check`, but has NOT been run: it needs a cluster.
agent:
  algorithm:
    name: WorldModel
    buffer_megabytes: 4000
  rollouts:
    episodes: 10_000
  vision:  # 4,348,547 parameters
    latent_size: 32
    channels: [32, 64, 128, 256]
    steps: 100_000  # one pass over ten million frames
    batch_size: 100
    lr: 1.0e-4
    final_lr_factor: 1.0
  memory:  # 256 units, and 5 Gaussians for each latent dimension
    hidden_size: 256
    mixtures: 5
    predict_change: false
    seq_len: 999
    steps: 4000  # 40 passes
    batch_size: 100
    lr: 1.0e-3
    final_lr_factor: 0.01
    clip_grad_val: 1.0
  controller:  # 867 parameters
    population: 64
    episodes: 16
    whiten: false
    sigma: 0.1
    initial_action: [0.0, 0.5, 0.05]
env:
  name: CarRacing-v3
  max_frame: 512_000_000  # 500 generations
  image_crop: [0, 12, 0, 0]
  image_downsize: [64, 64]
  grayscale: false
meta:
  final_eval_episodes: 100
