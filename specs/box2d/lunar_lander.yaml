# Needs the box2d extra: python run_lab.py specs/box2d/lunar_lander.yaml ppo_lunar train
ppo_lunar:
  agent:
    algorithm: {name: PPO, gamma: 0.995, lam: 0.98, time_horizon: 256, training_epoch: 8, entropy_coef_spec: 0.005}
    net:
      optim_spec: {lr: 1e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e6}
  env: {name: LunarLander-v3, num_envs: 16, max_frame: 1e6, normalize_obs: true, normalize_reward: true}
  search:
    agent.algorithm.gamma__grid_search: [0.995, 0.999]

ddqn_per_lunar:
  agent:
    algorithm:
      name: DoubleDQN
      gamma: 0.997
      num_step_returns: 4
      explore_var_spec: {start_val: 1, end_val: 0.01, end_step: 5e4}
    memory: {name: PrioritizedReplay, batch_size: 128, max_size: 1e5}
    net: {lr_scheduler_spec: {name: LinearToZero, frame: 3e5}}
  env: {name: LunarLander-v3, num_envs: 4, max_frame: 3e5, normalize_obs: true}
  meta: {rigorous_eval: 30, eval_frequency: 2e4}
  search:
    agent.algorithm.num_step_returns__grid_search: [2, 4]

sac_lunar_continuous:
  agent:
    algorithm:
      name: SoftActorCritic
      gamma: 0.995
      num_step_returns: 4
      training_start_step: 15000
      training_frequency: 4
      target_entropy: -3
      alpha_lr: 1.5e-4  # where the temperature falls quickly, some seeds settle for hovering
    memory: {max_size: 75000}
    net:
      loss_spec: {name: SmoothL1Loss}
      polyak_coef: 0.02
      lr_scheduler_spec: {name: LinearToZero, frame: 3e5}
  env: {name: LunarLanderContinuous-v3, num_envs: 4, max_frame: 3e5, normalize_obs: true}
  search:
    agent.net.loss_spec.name__grid_search: [SmoothL1Loss, MSELoss]
