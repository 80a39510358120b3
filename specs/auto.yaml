# The same agent, with nothing set, on ten tasks: python run_lab.py specs/auto.yaml auto_cartpole train
_agent: &agent
  algorithm: {name: Auto}

auto_cartpole: {agent: *agent, env: {name: CartPole-v1, max_frame: 1e5}}
auto_acrobot: {agent: *agent, env: {name: Acrobot-v1, max_frame: 1e5}}
auto_mountain_car: {agent: *agent, env: {name: MountainCar-v0, max_frame: 1.5e5}}
auto_taxi: {agent: *agent, env: {name: Taxi-v4, max_frame: 1e5}}
auto_pendulum: {agent: *agent, env: {name: Pendulum-v1, max_frame: 1.5e4}}
auto_mountain_car_continuous: {agent: *agent, env: {name: MountainCarContinuous-v0, max_frame: 5e4}}

# These need the box2d extra.
auto_lunar: {agent: *agent, env: {name: LunarLander-v3, max_frame: 2e5}}
auto_lunar_continuous: {agent: *agent, env: {name: LunarLanderContinuous-v3, max_frame: 1e5}}

# These need the mujoco extra.
auto_inverted_pendulum: {agent: *agent, env: {name: InvertedPendulum-v5, max_frame: 2e4}}
auto_reacher: {agent: *agent, env: {name: Reacher-v5, max_frame: 5e4}}
