"""The algorithms, one file each, by the names that specs use."""

from typing import TYPE_CHECKING, Any

from lab.spec.config import match_name
from lab.util.errors import InputError
from lab.util.imports import import_object

if TYPE_CHECKING:
    from lab.agent.algorithms.base import Algorithm

_MODULES = {
    "Random": "random",
    "Reinforce": "reinforce",
    "SARSA": "sarsa",
    "VanillaDQN": "dqn",
    "DQN": "dqn",
    "DoubleDQN": "dqn",
    "C51": "c51",
    "QRDQN": "qrdqn",
    "Rainbow": "rainbow",
    "PQN": "pqn",
    "ActorCritic": "actor_critic",
    "PPO": "ppo",
    "SIL": "sil",
    "PPOSIL": "sil",
    "SoftActorCritic": "sac",
    "CrossQ": "crossq",
    "TQC": "tqc",
    "XQC": "xqc",
    "TD3": "td3",
    "DDPG": "td3",
}
_OFFLINE_MODULES = {"BehaviourCloning": "behaviour_cloning", "CQL": "cql", "IQL": "iql", "TD3BC": "td3_bc"}
_ALIASES = {
    "A2C": "ActorCritic",
    "SAC": "SoftActorCritic",
    "BC": "BehaviourCloning",
    "BehaviorCloning": "BehaviourCloning",
    "TD3+BC": "TD3BC",
}
AUTO = "Auto"  # no class: a spec puts one of the others in its place
NAMES = tuple(_MODULES)  # of those that learn online
OFFLINE_NAMES = tuple(_OFFLINE_MODULES)
ACCEPTED_NAMES = (*NAMES, *OFFLINE_NAMES, *_ALIASES)


def is_built_in(name: Any) -> bool:
    return isinstance(name, str) and ":" not in name


def canonical_name(name: Any) -> Any:
    """Return a built-in algorithm's name as it is spelled here, and a user's own as it is."""
    if name is not None and not is_built_in(name):
        return name
    name = match_name(name, (AUTO, *ACCEPTED_NAMES), "algorithm")
    return _ALIASES.get(name, name)


def algorithm_class(name: Any) -> "type[Algorithm]":
    from lab.agent.algorithms.base import Algorithm

    name = canonical_name(name)
    if name == AUTO:
        raise InputError(f"{AUTO} is chosen from the environment and the budget, so it needs a whole spec")
    kind = import_object(f"{__name__}.{(_MODULES | _OFFLINE_MODULES)[name]}:{name}" if is_built_in(name) else name)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise InputError(f"{name} is not a subclass of lab.agent.Algorithm")
    return kind
