# python run_lab.py specs/memory/cartpole.yaml ppo_lstm_cartpole_no_vel train
# RL Zoo's settings.
ppo_cartpole_no_vel: &memoryless
  agent: &agent
    algorithm:
      name: PPO
      gamma: 0.98
      lam: 0.8
      time_horizon: 32
      minibatch_size: 256
      training_epoch: 20
      clip_eps_spec: {start_val: 0.2, end_val: 0, end_step: 1e5}
    net: &net
      hid_layers: [64]
      hid_layers_activation: ReLU
      optim_spec: {lr: 1e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e5}
  env: {name: CartPoleNoVel-v1, num_envs: 8, max_frame: 1e5, normalize_obs: true, normalize_reward: true}

ppo_lstm_cartpole_no_vel:
  <<: *memoryless
  agent:
    <<: *agent
    net: {<<: *net, recurrent: {cell: LSTM, size: 64}}
