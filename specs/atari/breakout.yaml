# Needs the atari extra: python run_lab.py specs/atari/breakout.yaml ppo_breakout train
ppo_breakout:
  agent:
    algorithm:
      name: PPO
      time_horizon: 128
      minibatch_size: 256
      training_epoch: 3
      clip_eps_spec: 0.2
      entropy_coef_spec: 0.01
    net:
      type: ConvNet
      shared: true
      conv_hid_layers: [[16, 8, 4, 0, 1], [32, 4, 2, 0, 1]]
      fc_hid_layers: [256]
      hid_layers_activation: relu
      optim_spec: {lr: 1e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 5e5}
  env: {name: ALE/Breakout-v5, num_envs: 8, max_frame: 5e5}  # its sticky actions make every game differ
  search:
    agent.net.optim_spec.lr__grid_search: [4e-4, 1e-3]
