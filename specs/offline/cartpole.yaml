# python run_lab.py specs/offline/cartpole.yaml cql_cartpole train -s dataset.path=EPISODES
_shared: &shared
  dataset: {path: data/datasets/cartpole, max_step: 1200}
  env: {name: CartPole-v1}
  meta: {rigorous_eval: 5}

bc_cartpole:
  <<: *shared
  agent: {algorithm: {name: BehaviourCloning}}

cql_cartpole:
  <<: *shared
  agent:
    algorithm: {name: CQL, gamma: 0.95}
    net:
      optim_spec: {lr: 3e-3}
      loss_spec: {name: SmoothL1Loss}
      update_type: replace
      update_frequency: 50
