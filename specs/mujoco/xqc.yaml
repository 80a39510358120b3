# XQC at about a fortieth of its published cost. Needs the mujoco extra:
# python run_lab.py specs/mujoco/xqc.yaml xqc_hopper train
xqc_hopper:
  agent: &agent
    algorithm: {name: XQC, num_step_returns: 3, num_atoms: 64, policy_delay: 2, training_start_step: 5000}
    net:
      hid_layers: [128, 128]
      polyak_coef: 0.01
      lr_scheduler_spec: {name: LinearToMin, frame: 1e5, min_factor: 0.1}
    critic_net: {hid_layers: [128, 128, 128]}
  env: {name: Hopper-v5, max_frame: 1e5}

xqc_walker:
  agent: *agent
  env: {name: Walker2d-v5, max_frame: 1e5}

xqc_half_cheetah:
  agent:
    <<: *agent
    algorithm: {name: XQC, gamma: 0.98, num_atoms: 64, policy_delay: 2, training_start_step: 5000}
  env: {name: HalfCheetah-v5, max_frame: 1e5}
