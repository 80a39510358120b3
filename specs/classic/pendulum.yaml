# python run_lab.py specs/classic/pendulum.yaml sac_pendulum train
_env: &env {name: Pendulum-v1, max_frame: 2e4}

sac_pendulum:
  agent: {algorithm: {name: SoftActorCritic}}
  env: *env

td3_pendulum:
  agent: {algorithm: {name: TD3, gamma: 0.98}}
  env: *env

ppo_pendulum:
  agent:
    algorithm: {name: PPO, gamma: 0.9, time_horizon: 256}
    net:
      optim_spec: {lr: 2e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e5}
  env: {<<: *env, num_envs: 4, max_frame: 1e5, reward_scale: 0.1}
