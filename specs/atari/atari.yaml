# Needs the atari extra: python run_lab.py specs/atari/atari.yaml ppo_atari train -s env=ALE/Breakout-v5
ppo_atari:
  agent:
    algorithm:
      name: PPO
      time_horizon: 128
      minibatch_size: 256
      training_epoch: 4
      clip_eps_spec: 0.1
      entropy_coef_spec: 0.01
    net:
      type: ConvNet
      shared: true
      hid_layers_activation: relu
      optim_spec: {lr: 2.5e-4}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e7}
  env: {name: "${env}", num_envs: 8, max_frame: 1e7}

ddqn_atari:
  agent:
    algorithm:
      name: DoubleDQN
      training_start_step: 5e4
      training_frequency: 4
      training_iter: 1
      explore_var_spec: {end_val: 0.01, end_step: 1e6}
    memory: {batch_size: 32, max_size: 1e6}
    net: {type: DuelingConvNet, optim_spec: {lr: 1e-4}, update_frequency: 8000}
  env: {name: "${env}", num_envs: 4, max_frame: 1e7}
