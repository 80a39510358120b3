# XQC with small networks and one update for each frame. Needs the mujoco extra:
# python run_lab.py specs/mujoco/xqc.yaml xqc_hopper train
xqc_hopper:
  agent: &agent
    algorithm: &algorithm
      name: XQC
      num_step_returns: 3
      num_atoms: 48
      policy_delay: 2
      training_start_step: 5000
      training_frequency: 10
      training_iter: 10
    net:
      hid_layers: [96, 96]
      polyak_coef: 0.01
      lr_scheduler_spec: {name: LinearToMin, frame: 1e5, min_factor: 0.1}
    critic_net: {hid_layers: [96, 96, 96]}
  env: {name: Hopper-v5, max_frame: 1e5}

xqc_walker:
  agent: *agent
  env: {name: Walker2d-v5, max_frame: 1e5}

xqc_half_cheetah:
  agent:
    <<: *agent
    algorithm: {<<: *algorithm, gamma: 0.98, num_step_returns: 1}
  env: {name: HalfCheetah-v5, max_frame: 1e5}
