# Needs the box2d extra.
ppo_lunar:
  agent:
    algorithm: {name: PPO, gamma: 0.999, lam: 0.98, time_horizon: 512, training_epoch: 8, entropy_coef_spec: 0.01}
    net: {lr_scheduler_spec: {name: LinearToZero, frame: 1e6}}
  env: {name: LunarLander-v3, num_envs: 8, max_frame: 1e6, normalize_obs: true, normalize_reward: true}

ddqn_per_lunar:
  agent:
    algorithm:
      name: DoubleDQN
      gamma: 0.995
      num_step_returns: 3
      explore_var_spec: {end_val: 0.02, end_step: 5e4}
    memory: {name: PrioritizedReplay, batch_size: 128, max_size: 3e5}
    net: {lr_scheduler_spec: {name: LinearToZero, frame: 3e5}}
  env: {name: LunarLander-v3, max_frame: 3e5}

sac_lunar_continuous:
  agent:
    algorithm: {name: SoftActorCritic, training_start_step: 5000}
    net: {lr_scheduler_spec: {name: LinearToZero, frame: 3e5}}
  env: {name: LunarLanderContinuous-v3, max_frame: 3e5}
