# Needs the mujoco extra: python run_lab.py specs/offline/hopper.yaml bc_hopper train -s dataset.path=EPISODES
bc_hopper:
  agent:
    algorithm: {name: BehaviourCloning}
    net:
      optim_spec: {lr: 3e-3}
      lr_scheduler_spec: {name: LinearToZero, frame: 5000}
  dataset: {path: data/datasets/hopper, max_step: 5000}
  env: {name: Hopper-v5}
  meta: {rigorous_eval: 5}
