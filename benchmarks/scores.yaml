# What benchmarks/scores.py trains, by environment: the spec's file under specs/, and each spec's least score, if any.
CartPole-v1:
  file: classic/cartpole.yaml
  targets:
    ppo_cartpole: 490
    dqn_cartpole: 490
    ddqn_per_cartpole: 490
    sac_cartpole: 490
    a2c_cartpole: 490
    reinforce_cartpole: 490
    sil_cartpole: 490
    pposil_cartpole: 490
    sarsa_cartpole: 450
    c51_cartpole: null
    rainbow_cartpole: null
Acrobot-v1:
  file: classic/acrobot.yaml
  targets: {dqn_acrobot: -82, ppo_acrobot: -82, qrdqn_acrobot: -80}
MountainCar-v0:
  file: classic/mountain_car.yaml
  targets: {dqn_mountain_car: -110}
Pendulum-v1:
  file: classic/pendulum.yaml
  targets: {sac_pendulum: -165, td3_pendulum: -165, crossq_pendulum: -165, tqc_pendulum: -165, ppo_pendulum: -165}
CartPoleNoVel-v1:
  file: memory/cartpole.yaml
  targets: {ppo_lstm_cartpole_no_vel: 490, ppo_cartpole_no_vel: null}
PendulumNoVel-v1:
  file: memory/pendulum.yaml
  targets: {ppo_gru_pendulum_no_vel: -230, ppo_pendulum_no_vel: null}
popgym-RepeatFirstEasy-v0:
  file: memory/repeat_first.yaml
  seeds: 3
  decimals: 2
  targets: {ppo_gru_repeat_first: 0.9, ppo_repeat_first: null}
MiniGrid-MemoryS7-v0:
  file: memory/minigrid.yaml
  seeds: 3
  decimals: 2
  targets: {ppo_gru_minigrid_memory: 0.9, ppo_minigrid_memory: null}
BitFlipping-v0:
  file: goals/bit_flipping.yaml
  decimals: 2
  targets: {dqn_her_bit_flipping: 0.9, dqn_bit_flipping: null}
LunarLander-v3:
  file: box2d/lunar_lander.yaml
  targets: {ddqn_per_lunar: 265, ppo_lunar: 265}
LunarLanderContinuous-v3:
  file: box2d/lunar_lander.yaml
  targets: {sac_lunar_continuous: 260}
Hopper-v5:
  file: mujoco/hopper.yaml
  targets: {ppo_hopper: 2500}
HalfCheetah-v5:
  file: mujoco/half_cheetah.yaml
  seeds: 3
  targets: {ppo_half_cheetah: 4000, sac_half_cheetah: 4000}
Breakout:
  file: atari/breakout.yaml
  seeds: 1
  episodes: 30
  targets: {ppo_breakout: 8}
MinAtar/Breakout-v1:
  file: minatar/breakout.yaml
  seeds: 2
  targets: {pqn_minatar_breakout: 25}
XQC:  # judged together: on average, at least 0.65 of the published scores that docs/scores.md gives
  file: mujoco/xqc.yaml
  seeds: 2
  episodes: 30
  targets:
    xqc_half_cheetah: null
    xqc_hopper: null
    xqc_walker: null
Auto:  # each on an environment of its own
  file: auto.yaml
  decimals: 1
  targets:
    auto_cartpole: 490
    auto_acrobot: -85
    auto_mountain_car: -110
    auto_taxi: 7.5
    auto_lunar: 250
    auto_pendulum: -165
    auto_mountain_car_continuous: 90
    auto_inverted_pendulum: 990
    auto_reacher: -5
    auto_lunar_continuous: 250
