# CartPole seen only as single rendered frames. A frame shows no speed, so the controller needs the memory.
agent:
  algorithm:
    name: WorldModel
  rollouts:
    episodes: 500
  vision:
    latent_size: 4
    channels: []  # a dense network is enough for two moving shapes, and far quicker
    hid_layers: [64]
    kl_weight: 0.003  # the pole's angle moves few pixels
    steps: 3000
    batch_size: 64
    lr: 0.002
    final_lr_factor: 0.02
  memory:
    hidden_size: 16
    mixtures: 2
    seq_len: 24
    steps: 2500
    batch_size: 32
    lr: 0.01
    final_lr_factor: 0.02
    clip_grad_val: 1.0
  controller:
    population: 24
    episodes: 1
    max_t: 200
env:
  name: CartPole-v1
  max_frame: 150_000
  from_pixels: true
  image_crop: [170, 80, 120, 120]  # the cart and the pole, on the middle three fifths of the track
  image_downsize: [15, 36]
meta:
  final_eval_episodes: 10
