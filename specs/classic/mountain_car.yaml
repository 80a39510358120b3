# python run_lab.py specs/classic/mountain_car.yaml dqn_mountain_car train
dqn_mountain_car:
  agent:
    algorithm:
      name: DQN
      gamma: 0.98
      num_step_returns: 4
      explore_var_spec: {start_val: 1, end_val: 0.05, end_step: 2e4}
    memory: {batch_size: 128, max_size: 3e4}
    net:
      hid_layers: [64, 64]
      update_frequency: 600
      optim_spec: {lr: 4e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 1.2e5}
  env: {name: MountainCar-v0, num_envs: 4, max_frame: 1.2e5, normalize_obs: true}
  meta: {rigorous_eval: 30, eval_frequency: 1e4}
  search:
    agent.algorithm.num_step_returns__grid_search: [1, 4]
