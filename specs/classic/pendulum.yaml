# python run_lab.py specs/classic/pendulum.yaml sac_pendulum train
_env: &env {name: Pendulum-v1, max_frame: 2e4}
_net: &net
  hid_layers: [64, 64]
  optim_spec: {lr: 1e-3}
  lr_scheduler_spec: {name: LinearToZero, frame: 2e4}

sac_pendulum:
  agent:
    algorithm: {name: SoftActorCritic, gamma: 0.98}
    net: *net
  env: *env
  search:
    agent.net.optim_spec.lr__grid_search: [1e-3, 3e-3]

td3_pendulum:
  agent:
    algorithm: {name: TD3, gamma: 0.98}
    net: {<<: *net, polyak_coef: 0.02}
  env: *env
  search:
    agent.net.optim_spec.lr__grid_search: [1e-3, 3e-3]

crossq_pendulum:
  agent:
    algorithm: {name: CrossQ, gamma: 0.98, training_frequency: 4}
    net: {<<: *net, optim_spec: {lr: 3e-3}}
  env: *env
  search:
    agent.net.optim_spec.lr__grid_search: [3e-3, 6e-3]

tqc_pendulum:
  agent:
    algorithm: {name: TQC, gamma: 0.98}
    net: *net
  env: *env

ppo_pendulum:
  agent:
    algorithm: {name: PPO, gamma: 0.95, time_horizon: 400, entropy_coef_spec: 0.04}
    net:
      optim_spec: {lr: 1e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e5}
  env: {<<: *env, num_envs: 4, max_frame: 1e5, normalize_obs: true, normalize_reward: true}
  search:
    agent.algorithm.gamma__grid_search: [0.95, 0.97]
    agent.algorithm.entropy_coef_spec__grid_search: [0.01, 0.04]
