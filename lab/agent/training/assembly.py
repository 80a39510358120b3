"""Putting an algorithm together from a spec and an environment's spaces."""

import logging
import math

import numpy as np
import torch
from gymnasium import Space

from lab.agent import algorithms
from lab.agent.acting import PolicyModule
from lab.agent.actions import describe_actions
from lab.agent.algorithms.base import Algorithm, Setup
from lab.agent.algorithms.random import Random
from lab.agent.config import AgentConfig
from lab.agent.config.idle_settings import idle_settings
from lab.agent.datasets.config import DatasetConfig
from lab.agent.memory.config import ReplayConfig, RolloutConfig, is_own
from lab.agent.memory.own import Extensible, check_used
from lab.agent.nets.config import ArcConfig, MLPConfig, NetConfig, RecurrentConfig
from lab.agent.nets.network import Network
from lab.agent.observations import Observations
from lab.agent.policy.saved import supplies_policy
from lab.agent.training.pairing import check_pairing
from lab.engine import Engine
from lab.env.config import USUAL_CLIP, EnvConfig
from lab.runtime.stage import StageContext
from lab.util.devices import choose_device
from lab.util.errors import InputError
from lab.util.seeding import derive_seed

logger = logging.getLogger(__name__)

# Below this width, launching a GPU's kernels takes longer than a CPU needs for the arithmetic.
_WIDTH_WORTH_A_GPU = 1024


def assemble(
    agent: AgentConfig,
    env: EnvConfig | None,
    observation_space: Space,
    action_space: Space,
    context: StageContext,
    *,
    num_envs: int = 1,
    masked: bool = False,
    dataset: DatasetConfig | None = None,
) -> Algorithm:
    """Return the spec's algorithm with fresh weights, or raise an InputError if it cannot work with these spaces."""
    actions = describe_actions(action_space, agent.net.rescale_actions)
    if actions.dimensions and agent.algorithm_class.squashed and not agent.net.rescale_actions:
        raise InputError(f"agent.net.rescale_actions must be true: {agent.algorithm_class.__name__} squashes to ±1")
    check_pairing(agent.algorithm_class, actions)
    _check_recurrence(agent)
    nets = agent.actor, agent.critic
    standardises = dataset is not None and dataset.normalize_obs
    observations = Observations(
        observation_space,
        history=_history(nets, env, dataset),
        convolutional=any(net.convolutional for net in nets),
        normalise=standardises or bool(env and env.normalize_obs),
        clip=(env and env.clip_obs) or (USUAL_CLIP if standardises else None),
    )
    worthwhile = bool(observations.images) or any(_widest(net) >= _WIDTH_WORTH_A_GPU for net in nets)
    device = torch.device(choose_device(agent.net.gpu, context.device_slot, worthwhile))
    rng = np.random.default_rng(derive_seed(context.seed, "algorithm"))
    torch.default_generator.manual_seed(derive_seed(context.seed, "weights"))
    engine = Engine.for_stage(context, device)
    setup = Setup(agent.algorithm, *nets, agent.memory, observations, actions, num_envs, masked, device, rng, engine)
    algorithm = agent.algorithm_class(setup)
    if isinstance(agent.memory, ReplayConfig | RolloutConfig) and is_own(agent.memory.name):
        check_used(agent.memory.name, algorithm.parts(Extensible).values(), type(algorithm).__name__)
    plain = not (isinstance(algorithm, Random) or supplies_policy(algorithm))
    if plain:
        _check_actor(algorithm)
    if context.dry_run:  # which happens once, before any session starts
        if algorithms.is_built_in(agent.algorithm.name) and (idle := list(idle_settings(agent, algorithm))):
            logger.warning("These settings have no effect here: %s.", "; ".join(idle))
        if plain:
            _check_width(algorithm)
        elif supplies_policy(algorithm):
            _check_policy(algorithm)
    return algorithm


def _check_recurrence(agent: AgentConfig) -> None:
    kind, memory = agent.algorithm_class, agent.memory
    if agent.actor.recurrent is None and agent.critic.recurrent is None:
        return
    if not kind.learns_sequences:
        able = [name for name in algorithms.NAMES if algorithms.algorithm_class(name).learns_sequences]
        raise InputError(
            f"agent.net.recurrent: {kind.__name__} does not learn from sequences. These do: {', '.join(able)}. "
            "Any algorithm can see a window of observations, with env.frame_op or the network RecurrentNet"
        )
    if isinstance(memory, RolloutConfig) and (memory.episodic or memory.cross_entropy < 1):
        raise InputError(
            "agent.net.recurrent needs every step of a rollout of fixed length: "
            "set agent.memory.name to OnPolicyBatchReplay, without cross_entropy"
        )


def _check_actor(algorithm: Algorithm) -> None:
    """Without one, the saved policy and every evaluation would act at random."""
    if not isinstance(getattr(algorithm, "actor", None), Network):
        raise InputError(
            f"agent.algorithm.name: {type(algorithm).__name__} must set `self.actor = setup.actor(outputs)`, the "
            "network that is saved and evaluated, or define `make_policy_module`. For layers of your own, set "
            "agent.net.type to module:Class"
        )


def _check_policy(algorithm: Algorithm) -> None:
    """It is made anew for training and for each save, so weights of its own would never be the trained ones."""
    name, first, second = type(algorithm).__name__, algorithm.make_policy_module(), algorithm.make_policy_module()
    if not isinstance(first, PolicyModule):
        raise InputError(
            f"{name}.make_policy_module must return a lab.agent.PolicyModule (found {type(first).__name__})"
        )
    if set(first.parameters()) != set(second.parameters()):
        raise InputError(
            f"{name}.make_policy_module makes new weights at each call. Make them in {name}.__init__, as "
            "attributes, and hand them to the policy"
        )


def _check_width(algorithm: Algorithm) -> None:
    """Outputs that mean something else, such as C51's atoms, would be evaluated as if they were the action."""
    actor, actions = algorithm.actor, algorithm.setup.actions
    outputs = actor.head.out_features - actor.config.dueling
    needed, usual = actions.outputs, {actions.outputs, actions.outputs + actions.dimensions}
    meaning = "the action" if actions.dimensions else "a score for each choice"
    if not usual & {actor.policy_outputs, outputs, outputs - actor.config.shared}:
        logger.warning(
            "%s's actor has %d outputs, but evaluation, saved policies and export read its first %d as %s. If they "
            "mean something else, those will act wrongly; declare values as setup.actor(%d, value_outputs), "
            "or define `make_policy_module`",
            *(type(algorithm).__name__, outputs, needed, meaning, needed),
        )


def _history(nets: tuple[NetConfig, ...], env: EnvConfig | None, dataset: DatasetConfig | None) -> int:
    lengths = [net.seq_len for net in nets if isinstance(net, RecurrentConfig)]
    return max(lengths, default=(dataset and dataset.frame_op_len) or (1 if env is None else env.history))


def _widest(net: NetConfig) -> float:
    if isinstance(net, MLPConfig):
        return max(net.hid_layers, default=0)
    if isinstance(net, ArcConfig):
        return max((arguments.get("out_features", 0) for _, arguments in net.layers), default=0)
    return net.rnn_hidden_size if isinstance(net, RecurrentConfig) else math.inf
