"""Agents: algorithms, their networks and memories, and the stages that train them.

These names are the built-in algorithms, their configs, and all that their files are written with.
"""

from typing import TYPE_CHECKING

from lab.util.exports import lazy_exports

if TYPE_CHECKING:
    from lab.agent.acting import NetworkPolicy, PolicyModule
    from lab.agent.actions import BoxActions
    from lab.agent.algorithms.actor_critic import ActorCritic, ActorCriticConfig
    from lab.agent.algorithms.base import EVERY_ACTION_SPACE, Algorithm, AlgorithmConfig, Setup
    from lab.agent.algorithms.behaviour_cloning import BehaviourCloning
    from lab.agent.algorithms.c51 import C51, C51Config
    from lab.agent.algorithms.common.action_noise import ActionNoiseConfig, NoisyOffPolicy
    from lab.agent.algorithms.common.clip_warning import ClipWarning
    from lab.agent.algorithms.common.distributional import DistributionalDQN
    from lab.agent.algorithms.common.gsde import GSDEConfig
    from lab.agent.algorithms.common.minibatches import (
        Minibatches,
        mean_diagnostics,
        shuffled_minibatches,
        shuffled_sequences,
        stack_diagnostics,
    )
    from lab.agent.algorithms.common.stochastic_actor import StochasticActor
    from lab.agent.algorithms.cql import CQL, ContinuousCQL, CQLConfig, DiscreteCQL
    from lab.agent.algorithms.crossq import CrossQ, CrossQConfig
    from lab.agent.algorithms.dqn import DQN, DoubleDQN, DQNConfig, VanillaDQN
    from lab.agent.algorithms.exploration import ExplorationConfig, explore
    from lab.agent.algorithms.iql import IQL, IQLConfig
    from lab.agent.algorithms.off_policy import Critics, OffPolicy, OffPolicyConfig, fit_critics, join_with_next
    from lab.agent.algorithms.offline import VALUE_LEARNING, Offline, OfflineConfig
    from lab.agent.algorithms.policy_gradient import (
        DEFAULT_NET,
        CriticConfig,
        Judgement,
        PolicyGradient,
        PolicyGradientConfig,
        PolicyGradientWithCritic,
        Samples,
        standardise,
    )
    from lab.agent.algorithms.ppo import PPO, PPOConfig
    from lab.agent.algorithms.pqn import PQN, PQNConfig
    from lab.agent.algorithms.qrdqn import QRDQN, QRDQNConfig
    from lab.agent.algorithms.rainbow import Rainbow, RainbowConfig
    from lab.agent.algorithms.random import Random
    from lab.agent.algorithms.reinforce import Reinforce, ReinforceConfig
    from lab.agent.algorithms.sac import Proposal, SoftActorCritic, SoftActorCriticConfig
    from lab.agent.algorithms.sarsa import SARSA, SARSAConfig
    from lab.agent.algorithms.sil import PPOSIL, SIL, PPOSILConfig, SelfImitation, SelfImitationConfig, SILConfig
    from lab.agent.algorithms.td3 import DDPG, TD3, DDPGConfig, TD3Config
    from lab.agent.algorithms.td3_bc import TD3BC, TD3BCConfig
    from lab.agent.algorithms.tqc import TQC, TQCConfig
    from lab.agent.algorithms.xqc import XQC, XQCConfig
    from lab.agent.answers import Answers, Question, critics_answers, distribution_answers
    from lab.agent.distributions import Gaussian, distribution_for, masked
    from lab.agent.memory.config import ReplayConfig, RolloutConfig, SelfImitationMemoryConfig
    from lab.agent.memory.replay import Replay, replay_for
    from lab.agent.memory.return_scale import ReturnScale
    from lab.agent.memory.rollout import Episodes, Rollout, Trajectories, rollout_for
    from lab.agent.memory.samplers import PrioritisedSampler, Sampler
    from lab.agent.memory.storage import Batch
    from lab.agent.nets.config import OptimiserConfig
    from lab.agent.nets.losses import ValueLoss
    from lab.agent.nets.network import Network
    from lab.agent.nets.noisy import make_noisy, redraw_noise
    from lab.agent.nets.optimiser import Optimiser, descend_together
    from lab.agent.nets.target import Target
    from lab.agent.records import STARTS, STATE, Choice, Features, Transition, as_sequences, map_arrays, select
    from lab.agent.running import RunningSpread, follow_range
    from lab.agent.schedules import Schedule, constant

__getattr__, __dir__ = lazy_exports(__name__, __file__)
