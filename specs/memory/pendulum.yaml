# python run_lab.py specs/memory/pendulum.yaml ppo_gru_pendulum_no_vel train
ppo_pendulum_no_vel: &memoryless
  agent:
    algorithm: &algorithm {name: PPO, gamma: 0.9, time_horizon: 600, minibatch_size: 128, gsde: {sample_freq: 4}}
    net: &net
      hid_layers: [64]
      hid_layers_activation: ReLU
      init_fn: kaiming_uniform_
      optim_spec: {lr: 1.5e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e5}
  env: {name: PendulumNoVel-v1, num_envs: 4, max_frame: 1e5, normalize_obs: true, normalize_reward: true}

ppo_gru_pendulum_no_vel:
  <<: *memoryless
  agent:
    algorithm: {<<: *algorithm, sequence_length: 20}
    net: {<<: *net, recurrent: {cell: GRU, size: 64}}
