# python run_lab.py specs/memory/minigrid.yaml ppo_gru_minigrid_memory train
# Guessing earns about 0.5. The entropy bonus keeps the agent looking around until it finds that the cue matters.
ppo_minigrid_memory: &memoryless
  agent:
    algorithm: &algorithm {name: PPO, time_horizon: 64, minibatch_size: 256, training_epoch: 4, entropy_coef_spec: 0.06}
    net: &net
      shared: true
      hid_layers: [64]
      hid_layers_activation: ReLU
      optim_spec: {lr: 1e-3}
  env:
    name: MiniGrid-MemoryS7-v0
    wrappers: ["minigrid.wrappers:OneHotPartialObsWrapper"]  # as plain numbers, a key (5) and a ball (6) look alike
    num_envs: 16
    max_frame: 2e5
    normalize_obs: true

ppo_gru_minigrid_memory:
  <<: *memoryless
  agent:
    algorithm: {<<: *algorithm, sequence_length: 16}
    net: {<<: *net, recurrent: {cell: GRU, size: 64}}
