# python run_lab.py specs/goals/bit_flipping.yaml dqn_her_bit_flipping train
# Only reaching the goal pays, which random flips of 15 bits hardly ever do. The return is the rate of success.
dqn_bit_flipping: &plain
  agent: &agent
    algorithm:
      name: DQN
      gamma: 0.8
      training_frequency: 64
      training_iter: 16
      explore_var_spec: 0.2
    memory: &memory {batch_size: 128}
    net:
      hid_layers: [256]
      layer_norm: false
      optim_spec: {lr: 1e-3}
      update_frequency: 256
  env: {name: BitFlipping-v0, num_envs: 16, max_frame: 1e5}

dqn_her_bit_flipping:
  <<: *plain
  agent:
    <<: *agent
    memory: {<<: *memory, her: {}}
