# Needs the mujoco extra: python run_lab.py specs/mujoco/hopper.yaml ppo_hopper train
ppo_hopper:
  agent:
    algorithm: {name: PPO, gamma: 0.99, time_horizon: 256}
    net:
      log_std_init: -1
      optim_spec: {lr: 3e-4}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e6}
  env: {name: Hopper-v5, num_envs: 8, max_frame: 1e6, normalize_obs: true, normalize_reward: true}
  search:
    agent.algorithm.gamma__grid_search: [0.99, 0.995]
