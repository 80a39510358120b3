# Needs the mujoco extra: python run_lab.py specs/mujoco/half_cheetah.yaml ppo_half_cheetah train
ppo_half_cheetah:
  agent:
    algorithm: {name: PPO, gamma: 0.98, lam: 0.92, time_horizon: 256}
    net:
      log_std_init: -1.5
      optim_spec: {lr: 3e-4}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e6}
  env: {name: HalfCheetah-v5, num_envs: 8, max_frame: 1e6, normalize_obs: true, normalize_reward: true}
  search:
    agent.net.hid_layers_activation__grid_search: [Tanh, ReLU]

sac_half_cheetah:
  agent:
    algorithm: {name: SoftActorCritic, gamma: 0.97, training_start_step: 5000}
    memory: {batch_size: 256}
    net:
      polyak_coef: 0.02
      optim_spec: {lr: 1e-3}
      lr_scheduler_spec: {name: LinearToMin, frame: 1e5, min_factor: 0.3}
  env: {name: HalfCheetah-v5, max_frame: 1e5}
  search:
    agent.algorithm.gamma__grid_search: [0.97, 0.99]
