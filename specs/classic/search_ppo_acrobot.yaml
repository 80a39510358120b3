# python run_lab.py specs/classic/search_ppo_acrobot.yaml search
agent: {algorithm: {name: PPO, time_horizon: 128}}
env: {name: Acrobot-v1, num_envs: 8, max_frame: 6e4, normalize_obs: true}
meta:
  max_session: 2
  max_trial: 12
  search_scheduler: {grace_period: 2e4, reduction_factor: 3}
search:
  agent.net.optim_spec.lr__loguniform: [1e-4, 1e-2]
  agent.algorithm.lam__uniform: [0.8, 1.0]
  agent.algorithm.minibatch_size__choice: [64, 256]
