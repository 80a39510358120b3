# python run_lab.py specs/offline/pendulum.yaml td3bc_pendulum train -s dataset.path=EPISODES
_shared: &shared
  dataset: {path: data/datasets/pendulum, max_step: 1200}
  env: {name: Pendulum-v1}
  meta: {rigorous_eval: 5}
_net: &net {optim_spec: {lr: 3e-3}, polyak_coef: 0.05}

bc_pendulum:
  <<: *shared
  agent: {algorithm: {name: BehaviourCloning}}

# The rest are tuned for data that is mostly random.
cql_pendulum:
  <<: *shared
  agent:
    algorithm: {name: CQL, gamma: 0.95, num_action_samples: 2}
    net: *net

td3bc_pendulum:
  <<: *shared
  agent:
    algorithm: {name: TD3BC, gamma: 0.95, alpha: 100}
    net: *net

# IQL imitates by small differences between values, so those must be precise: hence small rewards and smooth critics.
iql_pendulum:
  <<: *shared
  agent:
    algorithm: {name: IQL, gamma: 0.98, expectile: 0.9, inverse_temperature: 60, max_weight: 10}
    memory: {batch_size: 256}
    net:
      optim_spec: {lr: 3e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 3000}
      polyak_coef: 0.1
    critic_net: {hid_layers_activation: Tanh}
  dataset: {path: data/datasets/pendulum, max_step: 3000, reward_shift: 5}
  env: {name: Pendulum-v1, reward_scale: 0.05}
