"""Starting from another run's weights."""

import logging

import numpy as np
import torch
from gymnasium.spaces import Box, Space

from lab.agent.actions import BoxActions
from lab.agent.algorithms.base import Algorithm
from lab.agent.distributions import Gaussian
from lab.agent.nets.network import describe_misfit, load_weights, weights_of
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.target import Target
from lab.agent.policy.saved import policy_state, trained_modules
from lab.env.spaces import choice_counts
from lab.experience.spaces import space_from_json
from lab.runtime.checkpoint import read_state
from lab.runtime.state import State
from lab.util.errors import InputError
from lab.util.paths import user_path

logger = logging.getLogger(__name__)

Weights = dict[str, np.ndarray]

_NARROW_LOG_STD = -2.0


def warm_start(algorithm: Algorithm, policy_file: str) -> None:
    """Take the policy's actor and normaliser, and any of its critics that fit. Optimisers and memory start afresh."""
    path = user_path(policy_file)
    if not path.is_file():
        raise InputError(f"agent.warm_start: there is no policy file at {policy_file}")
    saved, own = read_state(path), policy_state(algorithm)
    whole = "own_policy" in saved and "own_policy" in own
    if saved.get("kind") != own["kind"] or not (whole or (saved["net"] and own["net"])):
        raise InputError(
            f"agent.warm_start: {policy_file} and this agent must each have a network that acts, as their `actor` or "
            "else both in a policy of their own"
        )
    if (saved["normaliser"] is None) != (own["normaliser"] is None):
        raise InputError(
            f"agent.warm_start: env.normalize_obs must be {saved['normaliser'] is not None}, as in {policy_file}"
        )
    spaces = space_from_json(saved["action_space"]), algorithm.setup.actions.space
    if len({(type(space), space.shape, tuple(choice_counts(space))) for space in spaces}) > 1:
        raise InputError(f"agent.warm_start: {policy_file} acts in {spaces[0]}, but the environment in {spaces[1]}")
    plain = "own_policy" not in saved and "own_policy" not in own  # so the actors' first outputs mean the same
    if plain and spaces[0] == spaces[1]:
        saved = _in_own_units(saved, spaces[1], own["rescale_actions"])
    actor = _with_own_extra_outputs(saved, own) if plain else saved["weights"].get("actor")
    pair = (saved["own_policy"], own["own_policy"]) if whole else (actor, own["weights"]["actor"])
    if misfit := describe_misfit(*pair):
        raise InputError(f"agent.warm_start: the network in {policy_file} is not like this one: {misfit}")
    taken: list[str] = []
    # The actor comes last, so that layers which it shares with a critic end up as its own.
    for name, module in sorted(trained_modules(algorithm).items(), key=lambda item: item[0] == "actor"):
        weights = actor if name == "actor" else saved["weights"].get(name)
        alike = name in ("actor", "distribution") or saved["critic_activation"] == own["critic_activation"]
        if weights is not None and alike and not describe_misfit(weights, weights_of(module)):
            load_weights(module, weights)
            taken.insert(0 if name == "actor" else len(taken), name)
    if whole:
        load_weights(algorithm.make_policy_module(), saved["own_policy"])
    elif plain:
        _narrow_new_stds(algorithm, saved["policy_outputs"])
    else:
        logger.warning("%s may read its actor's outputs in another way than this agent does", policy_file)
    for optimiser in algorithm.parts(Optimiser).values():
        optimiser.restart_lookahead()
    for target in algorithm.parts(Target).values():
        target.follow(rate=1.0)
    if normaliser := algorithm.setup.observations.normaliser:
        normaliser.load_state_dict(saved["normaliser"])
    algorithm.warm_started = True
    scaled_alike = all(saved.get(key, True) == own[key] for key in ("squashed", "rescale_actions"))
    if not choice_counts(spaces[1]) and not (scaled_alike and spaces[0] == spaces[1]):
        logger.warning("%s scales its actions in another way, so this agent will not act quite as it did", policy_file)
    for key in ("hid_layers_activation", "out_layer_activation", "clip_outputs", "normalize"):
        if saved["net"] and own["net"] and (there := saved["net"].get(key)) != own["net"][key]:
            logger.warning("agent.net.%s is %s in %s, so this agent will not act as it did", key, there, policy_file)
    for key in ("v_min", "v_max") if whole or "critics" in taken else ():
        if (there := saved.get("agent", {}).get("algorithm", {}).get(key)) != getattr(algorithm.config, key, None):
            logger.warning(
                "agent.algorithm.%s is %s in %s, so its values will be wrong here until they are learnt again",
                *(key, "absent" if there is None else there, policy_file),
            )
    logger.info("Starting from the %s of %s", " and ".join(taken) or "policy", policy_file)


def _in_own_units(saved: State, space: Space, rescale: bool) -> State:
    """Unsquashed actions are linear in the last layer, which can so give them with the bounds at ±1 or without."""
    was = saved.get("rescale_actions", True)
    if was == rescale or not isinstance(space, Box) or saved["squashed"] or saved["net"]["out_layer_activation"]:
        return saved
    there, here = BoxActions(space, was), BoxActions(space, rescale)
    radii = (np.where(each.radius > 0, each.radius, 1) for each in (there, here))
    scale, size = np.divide(*radii), here.size
    weights = {name: {key: array.copy() for key, array in part.items()} for name, part in saved["weights"].items()}
    weight, bias = weights["actor"]["head.weight"], weights["actor"]["head.bias"]
    weight[:size] *= scale[:, None]
    bias[:size] = bias[:size] * scale + here.from_env(there.centre)[0]
    predicted = [bias[size : 2 * size]] if saved["policy_outputs"] == 2 * size else []
    for log_std in (*predicted, *weights.get("distribution", {}).values()):
        log_std += np.log(scale)
    return saved | {"weights": weights, "rescale_actions": rescale}


def _with_own_extra_outputs(saved: State, own: State) -> Weights:
    """Algorithms agree on an actor's first outputs, but differ in what follows them: log stds, a value, or nothing."""
    fitted, fresh = dict(saved["weights"]["actor"]), own["weights"]["actor"]
    alike = saved["policy_outputs"] == own["policy_outputs"] and len(fitted["head.bias"]) == len(fresh["head.bias"])
    common = min(saved["policy_outputs"], own["policy_outputs"])
    for key in ("head.weight", "head.bias"):
        if not alike and fitted[key].shape[1:] == fresh[key].shape[1:]:
            fitted[key] = np.concatenate([fitted[key][:common], fresh[key][common:]])
    return fitted


@torch.no_grad()
def _narrow_new_stds(algorithm: Algorithm, saved_outputs: int) -> None:
    """A fresh Gaussian is so wide that its samples would show nothing of the policy that it starts from."""
    distribution = getattr(algorithm, "distribution", None)
    if isinstance(distribution, Gaussian) and saved_outputs < distribution.outputs:
        log_stds = slice(distribution.size, distribution.outputs)
        algorithm.actor.head.weight[log_stds] = 0
        algorithm.actor.head.bias[log_stds] = _NARROW_LOG_STD
