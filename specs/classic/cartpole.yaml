# python run_lab.py specs/classic/cartpole.yaml dqn_cartpole train
_env: &env {name: CartPole-v1, max_frame: 1e5}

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
      lr_scheduler_spec: {name: LinearToZero, frame: 1e5}
  env: {<<: *env, num_envs: 8}

a2c_cartpole:
  agent:
    algorithm: {name: ActorCritic, training_frequency: 16}
    net:
      optim_spec: {lr: 3e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 2e5}
  env: {<<: *env, num_envs: 8, max_frame: 2e5}

reinforce_cartpole:
  agent:
    algorithm: {name: Reinforce}
    net: {lr_scheduler_spec: {name: LinearToZero, frame: 2e5}}
  env: {<<: *env, max_frame: 2e5}

dqn_cartpole:
  agent:
    algorithm: {name: DQN, num_step_returns: 3}
    net: {lr_scheduler_spec: {name: LinearToZero, frame: 1e5}}
  env: *env

ddqn_per_cartpole:
  agent:
    algorithm: {name: DoubleDQN, num_step_returns: 3}
    memory: {name: PrioritizedReplay}
    net: {lr_scheduler_spec: {name: LinearToZero, frame: 1e5}}
  env: *env
