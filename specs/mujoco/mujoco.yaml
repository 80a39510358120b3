# Needs the mujoco extra: python run_lab.py specs/mujoco/mujoco.yaml ppo_mujoco train -s env=Hopper-v5
ppo_mujoco:
  agent:
    algorithm: {name: PPO, time_horizon: 512}
    net:
      log_std_init: -1
      optim_spec: {lr: 3e-4}
      lr_scheduler_spec: {name: LinearToZero, frame: 1e6}
  env: {name: "${env}", num_envs: 4, max_frame: 1e6, normalize_obs: true, normalize_reward: true}

sac_mujoco:
  agent:
    algorithm: {name: SoftActorCritic, training_start_step: 5000}
    memory: {batch_size: 256}
    net: {hid_layers: [256, 256], optim_spec: {lr: 3e-4}}
  env: {name: "${env}", max_frame: 1e6}
