# python run_lab.py specs/memory/repeat_first.yaml ppo_gru_repeat_first train
# Each of 51 steps pays for naming the first card's suit. No action changes what comes next, so gamma is low.
ppo_repeat_first: &memoryless
  agent:
    algorithm: &algorithm {name: PPO, gamma: 0.5, time_horizon: 102, minibatch_size: 408, training_epoch: 4}
    net: &net
      shared: true
      hid_layers: [64]
      optim_spec: {lr: 3e-3}
  env: {name: popgym-RepeatFirstEasy-v0, num_envs: 16, max_frame: 3e5, normalize_reward: true}

ppo_gru_repeat_first:
  <<: *memoryless
  agent:
    algorithm: {<<: *algorithm, sequence_length: 51}
    net: {<<: *net, recurrent: {cell: GRU, size: 32}}
