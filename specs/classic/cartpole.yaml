# python run_lab.py specs/classic/cartpole.yaml dqn_cartpole train
_short: &short {name: CartPole-v1, max_frame: 1e5}
_long: &long {name: CartPole-v1, max_frame: 2e5}
_fading_short: &fading_short {name: LinearToZero, frame: 1e5}
_fading_long: &fading_long {name: LinearToZero, frame: 2e5}
# Value learners collapse and recover, so their best policy is chosen by evaluations along the way.
_keep_best: &keep_best {rigorous_eval: 20, eval_frequency: 5000}

ppo_cartpole:
  agent:
    algorithm:
      name: PPO
      gamma: 0.98
      lam: 0.8
      time_horizon: 32
      minibatch_size: 256
      training_epoch: 20
      clip_eps_spec: {start_val: 0.2, end_val: 0, end_step: 1e5}
    net:
      optim_spec: {lr: 1e-3}
      lr_scheduler_spec: *fading_short
  env: {<<: *short, num_envs: 8}
  search:
    agent.net.optim_spec.lr__grid_search: [1e-3, 3e-4]

a2c_cartpole:
  agent:
    algorithm: {name: ActorCritic, gamma: 0.98, training_frequency: 16}
    net:
      optim_spec: {lr: 3e-3}
      lr_scheduler_spec: *fading_long
  env: {<<: *long, num_envs: 8}
  search:
    agent.net.optim_spec.lr__grid_search: [1e-3, 3e-3]

reinforce_cartpole:
  agent:
    algorithm: {name: Reinforce}
    net:
      optim_spec: {lr: 2e-3}
      lr_scheduler_spec: *fading_long
  env: *long
  search:
    agent.net.optim_spec.lr__grid_search: [2e-3, 5e-3]

sil_cartpole:
  agent:
    algorithm: {name: SIL, gamma: 0.98, training_frequency: 16}
    net:
      optim_spec: {lr: 3e-3}
      lr_scheduler_spec: *fading_long
  env: {<<: *long, num_envs: 16}
  search:
    agent.net.optim_spec.lr__grid_search: [1e-3, 3e-3]

pposil_cartpole:
  agent:
    algorithm: {name: PPOSIL, gamma: 0.98, lam: 0.8, time_horizon: 64, minibatch_size: 256, training_epoch: 5}
    net:
      optim_spec: {lr: 1e-3}
      lr_scheduler_spec: *fading_long
  env: {<<: *long, num_envs: 16}
  search:
    agent.net.optim_spec.lr__grid_search: [1e-3, 3e-3]

sarsa_cartpole:
  agent:
    algorithm: {name: SARSA, training_frequency: 4, explore_var_spec: {start_val: 1, end_val: 0.1, end_step: 4e4}}
    net:
      hid_layers: [64, 64]
      hid_layers_activation: ReLU
      layer_norm: true  # with no target network, the values otherwise run away
      optim_spec: {name: Adam, lr: 2e-3}
      lr_scheduler_spec: *fading_long
  env: {<<: *long, num_envs: 8}
  meta: *keep_best

dqn_cartpole:
  agent:
    algorithm: {name: DQN, num_step_returns: 3}
    net:
      hid_layers: [64, 64]
      optim_spec: {lr: 1e-3}
      lr_scheduler_spec: *fading_short
  env: {<<: *short, num_envs: 4}
  meta: *keep_best
  search:
    agent.algorithm.num_step_returns__grid_search: [3, 8]

ddqn_per_cartpole:
  agent:
    algorithm: {name: DoubleDQN, num_step_returns: 3}
    memory: {name: PrioritizedReplay}
    net:
      hid_layers: [64, 64]
      optim_spec: {lr: 1e-3}
      lr_scheduler_spec: *fading_short
  env: {<<: *short, num_envs: 4}
  meta: *keep_best
  search:
    agent.algorithm.num_step_returns__grid_search: [3, 8]

c51_cartpole: &c51
  agent:
    algorithm: {name: C51, v_min: 0, v_max: 100, num_step_returns: 3}  # 1 a step is worth at most 1 / (1 - gamma)
    net: &c51_net
      hid_layers: [64, 64]
      optim_spec: {lr: 1e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 5e4}
  env: {name: CartPole-v1, num_envs: 4, max_frame: 5e4}

rainbow_cartpole:
  <<: *c51
  agent:
    algorithm: {name: Rainbow, v_min: 0, v_max: 100}
    net: *c51_net

sac_cartpole:
  agent:
    algorithm: {name: SoftActorCritic, num_step_returns: 12, training_frequency: 16, target_entropy: 0.58}
    net:
      hid_layers: [64, 64]
      polyak_coef: 0.05
      optim_spec: {lr: 2e-3}
      lr_scheduler_spec: *fading_short
  env: {<<: *short, num_envs: 8, normalize_obs: true}
  search:
    agent.algorithm.num_step_returns__grid_search: [5, 12]
