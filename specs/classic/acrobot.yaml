# python run_lab.py specs/classic/acrobot.yaml ppo_acrobot train
ppo_acrobot:
  agent:
    algorithm: {name: PPO, lam: 0.9, time_horizon: 128, minibatch_size: 128}
    net:
      optim_spec: {lr: 3e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 3e5}
  env: {name: Acrobot-v1, num_envs: 8, max_frame: 3e5, normalize_obs: true, normalize_reward: true}
  search:
    agent.net.optim_spec.lr__grid_search: [1e-3, 3e-3]

dqn_acrobot:
  agent:
    algorithm: {name: DQN, num_step_returns: 2, training_iter: 24, explore_var_spec: {end_val: 0.1}}
    memory: {batch_size: 128}
    net:
      type: DuelingMLPNet
      layer_norm: true
      loss_spec: {name: HuberLoss, delta: 5}
      optim_spec: {lr: 2e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e5}
  env: {name: Acrobot-v1, num_envs: 4, max_frame: 1e5, normalize_obs: true}
  meta: {rigorous_eval: 30, eval_frequency: 1e4}

qrdqn_acrobot:
  agent:
    algorithm:
      name: QRDQN
      num_quantiles: 8
      kappa: 5
      num_step_returns: 2
      training_iter: 24
      explore_var_spec: {end_val: 0.1}
    memory: {batch_size: 128, max_size: 100000}
    net:
      type: DuelingMLPNet
      layer_norm: true
      optim_spec: {lr: 2e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e5}
  env: {name: Acrobot-v1, num_envs: 4, max_frame: 1e5, normalize_obs: true}
