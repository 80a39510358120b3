# python run_lab.py specs/minatar/breakout.yaml pqn_minatar_breakout train     (needs the `minatar` extra)
# The rollouts are the paper's. Dense layers on the flattened grid cost a CPU about half as much as its convolution.
pqn_minatar_breakout:
  agent:
    algorithm:
      name: PQN
      explore_var_spec: {start_val: 1.0, end_val: 0.01, end_step: 5e5}
    net:
      optim_spec: {lr: 7e-4}
      lr_scheduler_spec: {name: LinearToZero, frame: 5e6}
  env: {name: MinAtar/Breakout-v1, num_envs: 128, max_frame: 5e6}
