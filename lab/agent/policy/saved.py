"""What a policy's file holds, and building its modules again."""

from typing import Any

import numpy as np
import torch
from torch import nn

from lab.agent import algorithms
from lab.agent.actions import Actions
from lab.agent.algorithms.base import Algorithm, Setup
from lab.agent.config import AgentConfig
from lab.agent.distributions import free_parameters
from lab.agent.memory.config import ReplaySettings
from lab.agent.nets.build import build_network
from lab.agent.nets.config import net_kind
from lab.agent.nets.network import Network, describe_misfit, load_weights, weights_of
from lab.agent.nets.target import Target
from lab.agent.observations import Observations
from lab.experience.spaces import space_to_json
from lab.runtime.state import State
from lab.spec.trust import Trust, untrusted
from lab.spec.validation import validate
from lab.util.errors import InputError


def policy_state(algorithm: Algorithm) -> State:
    """Return the policy with its spaces, and the other weights that questions and a warm start use."""
    setup, observations = algorithm.setup, algorithm.setup.observations
    state: State = {
        "kind": "network",
        "observation_space": space_to_json(observations.space),
        "action_space": space_to_json(setup.actions.space),
        "observations": observations.settings,
        "normaliser": observations.normaliser and observations.normaliser.state_dict(),
        "squashed": algorithm.squashed,
        "rescale_actions": setup.net.rescale_actions,
        "masked": setup.masked,
        "num_envs": setup.num_envs,
        "weights": {name: weights_of(module) for name, module in trained_modules(algorithm).items()},
        "critic_activation": setup.critic_net.hid_layers_activation,
        "net": None,
    }
    if supplies_policy(algorithm):
        state["own_policy"] = weights_of(algorithm.make_policy_module())
    if isinstance(actor := getattr(algorithm, "actor", None), Network):
        outputs = actor.head.out_features - actor.config.dueling
        distribution = getattr(algorithm, "distribution", None)
        state |= {
            "net": actor.config.model_dump(mode="json"),
            "outputs": outputs,
            "policy_outputs": getattr(distribution, "outputs", outputs),  # any others are a shared trunk's value
        }
    return state


def supplies_policy(algorithm: Algorithm) -> bool:
    return type(algorithm).make_policy_module is not Algorithm.make_policy_module


def trained_modules(algorithm: Algorithm) -> dict[str, nn.Module]:
    modules = algorithm.parts(nn.Module)
    if free := free_parameters(getattr(algorithm, "distribution", None)):
        modules["distribution"] = nn.ParameterList(free)
    return modules


def rebuild_actor(state: State, observations: Observations, trust: Trust) -> Network:
    """The default policy needs nothing of its algorithm."""
    _require_trust(state["net"]["type"], trust, "this policy's network is")
    config = net_kind(state["net"]["type"])[1].model_validate(state["net"])
    with torch.random.fork_rng(devices=[]):
        network = build_network(config.model_copy(update={"init_fn": None}), observations, 0, state["outputs"])
    load_weights(network, state["weights"]["actor"])
    return network


def rebuild_algorithm(state: State, observations: Observations, actions: Actions, trust: Trust) -> Algorithm:
    """Return the algorithm with its trained weights, on the CPU and with next to no replay."""
    if "agent" not in state:
        raise InputError(
            "this policy's file does not name its algorithm, and its session's saved spec was not found. "
            "Load it from its run's folder"
        )
    blocks = state["agent"]
    if algorithms.is_built_in(blocks["algorithm"]["name"]):  # whose memory, which may be a user's, shapes no network
        blocks = blocks | {"memory": None}
    _require_trust(blocks, trust, "this needs the policy's")
    agent, num_envs = validate(AgentConfig, blocks, "the policy's agent"), state.get("num_envs", 1)
    memory = smallest(agent.memory, num_envs)
    nets, cpu, rng = (agent.actor, agent.critic), torch.device("cpu"), np.random.default_rng(0)
    with torch.random.fork_rng(devices=[]):
        algorithm = agent.algorithm_class(
            Setup(agent.algorithm, *nets, memory, observations, actions, num_envs, state["masked"], cpu, rng)
        )
    for name, module in trained_modules(algorithm).items():
        restore(module, state["weights"].get(name, {}), f"{type(algorithm).__name__}.{name}")
    for target in algorithm.parts(Target).values():
        target.follow(rate=1.0)
    return algorithm


def smallest(memory: Any, num_envs: int) -> Any:
    """Return a memory's settings for an algorithm that will not train."""
    if isinstance(memory, ReplaySettings):
        return memory.model_copy(update={"max_size": min(memory.max_size, memory.batch_size * num_envs)})
    return memory


def restore(module: nn.Module, weights: dict[str, np.ndarray], name: str) -> None:
    if misfit := describe_misfit(weights, weights_of(module)):
        raise InputError(f"the saved weights do not fit {name}, whose code may have changed: {misfit}")
    load_weights(module.eval(), weights)


def _require_trust(block: Any, trust: Trust, subject: str) -> None:
    if unknown := untrusted(block, trust):
        raise InputError(
            f"{subject} {', '.join(unknown)}, and importing that runs its code; "
            "if you trust it, say --trust (in Python, trust=True)"
        )
