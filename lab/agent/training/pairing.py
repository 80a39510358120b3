"""Whether an algorithm can act in an action space."""

from gymnasium import spaces

from lab.agent import algorithms
from lab.agent.actions import Actions
from lab.agent.algorithms.base import Algorithm
from lab.env.spaces import NESTED_SPACES
from lab.util.errors import InputError


def check_pairing(kind: type[Algorithm], actions: Actions) -> None:
    if _can_act(kind, actions):
        return
    peers = algorithms.OFFLINE_NAMES if kind.offline else algorithms.NAMES
    able = [name for name in peers if _can_act(algorithms.algorithm_class(name), actions)]
    nested = isinstance(actions.space, NESTED_SPACES)
    if nested and isinstance(actions.space, kind.action_spaces):
        parts = "discrete" if issubclass(spaces.MultiDiscrete, kind.action_spaces) else "Box"
        parts = "discrete or Box" if parts == "discrete" and issubclass(spaces.Box, kind.action_spaces) else parts
        needs = f"the parts of a {type(actions.space).__name__} to be {parts}"
    else:
        needs = " or ".join(space.__name__ for space in kind.action_spaces if nested or space not in NESTED_SPACES)
    raise InputError(
        f"agent.algorithm.name: {kind.__name__} needs {needs} actions{' with finite bounds' * kind.squashed}, "
        f"but the environment's are {actions.space}. These can: {', '.join(able) or 'none'}"
    )


def _can_act(kind: type[Algorithm], actions: Actions) -> bool:
    """A Dict or Tuple reaches the algorithm as a MultiDiscrete, a Box or both, so it must take those too."""
    needed = [type(actions.space)]
    if isinstance(actions.space, NESTED_SPACES):
        needed += [spaces.MultiDiscrete] * bool(actions.choices) + [spaces.Box] * bool(actions.dimensions)
    can_reach = not kind.squashed or bool(actions.bounded.all())
    return can_reach and all(issubclass(space, kind.action_spaces) for space in needed)
