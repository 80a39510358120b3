# The speed workloads; docs/benchmarks.md gives the method.
_meta: &meta {max_session: 1, seed: 0, log_frequency: 10000, final_eval_episodes: 20}

_ppo_net: &ppo_net
  type: MLPNet
  shared: false
  hid_layers: [64, 64]
  hid_layers_activation: tanh
  init_fn: orthogonal_
  actor_init_std: 0.01
  critic_init_std: 1.0
  clip_grad_val: 0.5
  optim_spec: {name: Adam, lr: 1.0e-3, eps: 1.0e-5}
  gpu: false

_q_learning: &q_learning
  gamma: 0.99
  explore_var_spec: {name: linear_decay, start_val: 1.0, end_val: 0.04, start_step: 0, end_step: 8000}
  training_start_step: 1000
  training_frequency: 256
  training_iter: 128

_sac: &sac {name: SoftActorCritic, gamma: 0.99, training_start_step: 100, training_frequency: 1, training_iter: 1}

_sac_net: &sac_net
  type: MLPNet
  hid_layers_activation: relu
  optim_spec: {name: Adam, lr: 1.0e-3}
  update_type: polyak
  polyak_coef: 0.005
  gpu: false

ppo_cartpole:
  agent:
    algorithm: &ppo_cartpole_algorithm
      name: PPO
      gamma: 0.98
      lam: 0.8
      time_horizon: 32
      minibatch_size: 256
      training_epoch: 20
      val_loss_coef: 0.5
      entropy_coef_spec: 0.0
      clip_eps_spec: {name: linear_decay, start_val: 0.2, end_val: 0.0, start_step: 0, end_step: 100000}
    net:
      <<: *ppo_net
      lr_scheduler_spec: {name: LinearToZero, frame: 100000}
  env: {name: CartPole-v1, num_envs: 8, max_frame: 100000}
  meta: *meta

ppo_lstm_cartpole:
  agent:
    algorithm: {<<: *ppo_cartpole_algorithm, sequence_length: 32}
    net:
      <<: *ppo_net
      recurrent: {cell: LSTM, size: 64}
      hid_layers: [64]
      hid_layers_activation: relu
      init_fn: null
      actor_init_std: null
      critic_init_std: null
      lr_scheduler_spec: {name: LinearToZero, frame: 100000}
  env: {name: CartPoleNoVel-v1, num_envs: 8, max_frame: 100000, normalize_obs: true, normalize_reward: true}
  meta: *meta

ppo_cartpole_batched:
  agent:
    algorithm:
      name: PPO
      gamma: 0.98
      lam: 0.8
      time_horizon: 32
      minibatch_size: 256
      training_epoch: 2
      val_loss_coef: 0.5
      entropy_coef_spec: 0.0
      clip_eps_spec: 0.2
    net: *ppo_net
  env: {name: CartPole-v1, vector: native, num_envs: 256, max_frame: 819200}
  meta: *meta

ppo_pendulum: &ppo_pendulum
  agent: &ppo_pendulum_agent
    algorithm: &ppo_pendulum_algorithm
      name: PPO
      gamma: 0.9
      lam: 0.95
      time_horizon: 1024
      minibatch_size: 64
      training_epoch: 10
      val_loss_coef: 0.5
      entropy_coef_spec: 0.0
      clip_eps_spec: 0.2
    net:
      <<: *ppo_net
      log_std_init: 0.0
  env: {name: Pendulum-v1, num_envs: 4, max_frame: 102400}
  meta: *meta

ppo_pendulum_changed:
  <<: *ppo_pendulum
  agent:
    <<: *ppo_pendulum_agent
    algorithm: {<<: *ppo_pendulum_algorithm, name: "benchmarks.speed_parts.changed:DualClipPPO"}

rnd_pendulum:
  <<: *ppo_pendulum
  agent:
    <<: *ppo_pendulum_agent
    algorithm: {<<: *ppo_pendulum_algorithm, name: "docs.examples.rnd:RND"}

dqn_cartpole: &dqn_cartpole
  agent: &dqn_cartpole_agent
    algorithm:
      <<: *q_learning
      name: DQN
      action_policy: epsilon_greedy
      training_batch_iter: 1
    memory: {name: Replay, batch_size: 64, max_size: 100000, use_cer: false}
    net:
      type: MLPNet
      hid_layers: [256, 256]
      hid_layers_activation: relu
      clip_grad_val: 10.0
      loss_spec: {name: SmoothL1Loss}
      optim_spec: {name: Adam, lr: 2.3e-3}
      update_type: replace
      update_frequency: 10
      gpu: false
  env: {name: CartPole-v1, num_envs: 1, max_frame: 50000}
  meta: *meta

munchausen_cartpole:
  <<: *dqn_cartpole
  agent:
    <<: *dqn_cartpole_agent
    algorithm: {<<: *q_learning, name: "docs.examples.munchausen:Munchausen"}

qrdqn_64:
  agent:
    algorithm: {<<: *q_learning, name: QRDQN, num_quantiles: 32}
    memory: {name: Replay, batch_size: 64, max_size: 100000, use_cer: false}
    net:
      type: MLPNet
      hid_layers: [64, 64]
      hid_layers_activation: relu
      optim_spec: {name: Adam, lr: 2.3e-3, eps: 1.5625e-4}  # sb3-contrib's, 0.01 over the batch size
      update_type: replace
      update_frequency: 10
      gpu: false
  env: {name: CartPole-v1, num_envs: 1, max_frame: 25600}
  meta: *meta

sac_pendulum_64: &sac_pendulum_64
  agent: &sac_pendulum_64_agent
    algorithm: *sac
    memory: {name: Replay, batch_size: 100, max_size: 1000000, use_cer: false}
    net:
      <<: *sac_net
      hid_layers: [64, 64]
  env: {name: Pendulum-v1, num_envs: 1, max_frame: 10000}
  meta: *meta

sac_pendulum_64_changed:
  <<: *sac_pendulum_64
  agent:
    <<: *sac_pendulum_64_agent
    algorithm: {<<: *sac, name: "benchmarks.speed_parts.changed:LessPessimisticSAC"}

tqc_64:
  <<: *sac_pendulum_64
  agent:
    <<: *sac_pendulum_64_agent
    algorithm: {<<: *sac, name: TQC, num_critics: 2, num_quantiles: 25, dropped_quantiles: 2}

sac_pendulum_256:
  agent:
    algorithm: *sac
    memory: {name: Replay, batch_size: 256, max_size: 1000000, use_cer: false}
    net:
      <<: *sac_net
      hid_layers: [256, 256]
  env: {name: Pendulum-v1, num_envs: 1, max_frame: 2000}
  meta: *meta

ppo_hopper:
  agent:
    algorithm:
      name: PPO
      gamma: 0.99
      lam: 0.95
      time_horizon: 2048
      minibatch_size: 64
      training_epoch: 10
      val_loss_coef: 0.5
      entropy_coef_spec: 0.0
      clip_eps_spec: 0.2
    net:
      <<: *ppo_net
      log_std_init: 0.0
      optim_spec: {name: Adam, lr: 3.0e-4, eps: 1.0e-5}
  env: {name: Hopper-v5, num_envs: 1, max_frame: 51200}
  meta: *meta

ppo_pong:
  agent:
    algorithm:
      name: PPO
      gamma: 0.99
      lam: 0.95
      time_horizon: 128
      minibatch_size: 256
      training_epoch: 4
      val_loss_coef: 0.5
      entropy_coef_spec: 0.01
      clip_eps_spec: 0.1
    net:
      type: ConvNet
      shared: true
      conv_hid_layers: [[32, 8, 4, 0, 1], [64, 4, 2, 0, 1], [64, 3, 1, 0, 1]]
      fc_hid_layers: [512]
      hid_layers_activation: relu
      batch_norm: false
      normalize: true
      clip_grad_val: 0.5
      optim_spec: {name: Adam, lr: 2.5e-4, eps: 1.0e-5}
      gpu: false
  env: {name: PongNoFrameskip-v4, num_envs: 8, max_frame: 10240}
  meta: {max_session: 1, seed: 0, threads: 2, final_eval_episodes: 0}

# These keep their defaults, at width 64. Those that say when they learn are written out, as the benchmark reads them.
_narrow: &narrow {hid_layers: [64, 64], gpu: false}

crossq_64:
  agent: {algorithm: {name: CrossQ, training_start_step: 1000}, net: *narrow}
  env: {name: Pendulum-v1, max_frame: 2500}
  meta: *meta

discrete_sac_64:
  agent: {algorithm: {name: SoftActorCritic, training_start_step: 1000}, net: *narrow}
  env: {name: CartPole-v1, max_frame: 3500}
  meta: *meta

sil_64:
  agent: {algorithm: {name: SIL, training_frequency: 32}, net: *narrow}
  env: {name: CartPole-v1, max_frame: 22400}
  meta: *meta

sarsa_64:
  agent: {algorithm: {name: SARSA, training_frequency: 16}, net: {<<: *narrow, hid_layers: [64]}}
  env: {name: CartPole-v1, max_frame: 32000}
  meta: *meta

# Where a dataset's path does not exist, a random policy records one.
bc_64:
  agent: {algorithm: {name: BehaviourCloning}, net: *narrow}
  dataset: {path: recording, max_step: 7000}
  env: {name: Pendulum-v1}
  meta: *meta

cql_64:
  agent: {algorithm: {name: CQL}, net: *narrow}
  dataset: {path: recording, max_step: 1200}
  env: {name: Pendulum-v1}
  meta: *meta

iql_64:
  agent: {algorithm: {name: IQL}, net: *narrow}
  dataset: {path: recording, max_step: 2400}
  env: {name: Pendulum-v1}
  meta: *meta

td3_bc_64:
  agent: {algorithm: {name: TD3BC}, net: *narrow}
  dataset: {path: recording, max_step: 3400}
  env: {name: Pendulum-v1}
  meta: *meta
