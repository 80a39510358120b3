"""Stepping a batched environment, in whichever way it resets its sub-environments."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from lab.env.batched.infos import FINAL_OBSERVATION, Infos
from lab.env.batched.making import autoreset_mode
from lab.env.errors import EnvError
from lab.env.spaces import Batched, Layout, choice_counts
from lab.env.spaces.audit import Audit, is_due
from lab.env.spaces.masks import MASK_KEY, observes_mask
from lab.env.wrappers.layers import layers_of


class Observed(NamedTuple):
    """What the sub-environments observe, in arrays that the environment no longer writes to."""

    leaves: list[np.ndarray]
    infos: Infos


class VectorStep(NamedTuple):
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    reached: Observed  # also by sub-environments whose episode ended
    current: Observed  # differs where the same step has reset a sub-environment


class CheckedVectorEnv:
    """A `VectorEnv` whose answers are checked and copied. Masks come in the infos, wherever it gives them."""

    def __init__(self, env: VectorEnv, label: str) -> None:
        self.env, self.count, self.mode = env, env.num_envs, autoreset_mode(env, label)
        self.layout = Layout(env.single_observation_space, self.count)
        self.audit = Audit(env.single_observation_space)
        self._observes_mask = observes_mask(env.single_observation_space, env.single_action_space)
        owners = [layer for layer in layers_of(env) if hasattr(layer, "action_masks")]
        has_choices = owners and choice_counts(env.single_action_space)
        self._ask_masks: Callable[[], Any] | None = owners[0].action_masks if has_choices else None
        self._calls = 0

    def reset(self, seed: int | None) -> Observed:
        return self._first(self.env.reset(seed=seed))

    def reset_some(self, flags: np.ndarray, before: Observed) -> Observed:
        """An environment that ignores `reset_mask` would cut the others' episodes short, unseen."""
        after = self._first(self.env.reset(options={"reset_mask": flags.copy()}))
        for old, new in zip(before.leaves, after.leaves, strict=True):
            if (old != new).reshape(self.count, -1)[~flags].any():
                raise EnvError(
                    "changed the observations of sub-environments that options['reset_mask'] did not ask it to reset"
                )
        return after

    def step(self, actions: Batched) -> VectorStep:
        result = self.env.step(actions.copy() if isinstance(actions, np.ndarray) else deepcopy(actions))
        if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], Mapping)):
            raise EnvError("gave a step that is not (observations, rewards, terminated, truncated, a dict of infos)")
        observation, info = result[0], result[4]
        reward = self._row("rewards", result[1], np.float64)
        terminated, truncated = self._row("terminated", result[2], bool), self._row("truncated", result[3], bool)
        reached = current = self._seen(observation, info, ~terminated)
        if (ended := terminated | truncated).any():
            if (FINAL_OBSERVATION in info) != (self.mode is AutoresetMode.SAME_STEP):
                raise EnvError(
                    f"ended an episode {'with' if FINAL_OBSERVATION in info else 'without'} info['final_obs'], but its "
                    f"metadata['autoreset_mode'] is {self.mode.name}. That key goes with SAME_STEP, and only with it"
                )
            if self.mode is AutoresetMode.SAME_STEP:
                reached = self._before_reset(current, info, ended)
        return VectorStep(reward, terminated, truncated, reached, current)

    def _first(self, result: Any) -> Observed:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise EnvError(f"gave {type(result).__name__} from reset, where Gymnasium's API has (observations, infos)")
        return self._seen(*result, np.ones(self.count, bool))

    def _seen(self, observation: Batched, info: Mapping[str, Any], audited: np.ndarray) -> Observed:
        leaves = self._leaves(observation)
        self._calls += 1
        if is_due(self._calls) and audited[index := self._calls % self.count]:
            self.audit.check(self.layout.join([np.asarray(leaf[index]) for leaf in self.layout.split(observation)]))
        if MASK_KEY not in info and (self._observes_mask or self._ask_masks):
            masks = self._ask_masks() if self._ask_masks and not self._observes_mask else observation[MASK_KEY]
            info = {**info, MASK_KEY: np.asarray(masks)}
        return Observed(leaves, Infos(info, self.count))

    def _before_reset(self, current: Observed, info: Mapping[str, Any], ended: np.ndarray) -> Observed:
        """`final_obs` is a whole batch or, from Gymnasium's own classes, an object for each episode that ended."""
        final, leaves = info[FINAL_OBSERVATION], [leaf.copy() for leaf in current.leaves]
        if isinstance(final, list) or (isinstance(final, np.ndarray) and final.dtype == object):
            parts = zip(*(self.layout.split(final[index]) for index in np.flatnonzero(ended)), strict=True)
        else:
            parts = (leaf[ended] for leaf in self._leaves(final))  # type: ignore[assignment]
        for leaf, part in zip(leaves, parts, strict=True):
            leaf[ended] = part
        if self._observes_mask:
            masks = self.layout.join(leaves)[MASK_KEY]
            info = {**info, MASK_KEY: masks, "final_info": {**info.get("final_info", {}), MASK_KEY: masks}}
        elif self._ask_masks:  # which can tell of the new episodes only
            info = {MASK_KEY: np.asarray(self._ask_masks()), f"_{MASK_KEY}": ~ended, **info}
        return Observed(leaves, Infos(info, self.count, ended))

    def _leaves(self, observation: Batched) -> list[np.ndarray]:
        layout = self.layout
        try:
            given = zip(layout.split(observation), layout.formats, strict=True)
            leaves = [np.array(leaf, dtype, order="C") for leaf, (_, dtype) in given]
        except (LookupError, TypeError, ValueError) as error:
            raise EnvError(f"gave observations that are not a batch from {layout.space} ({error!r})") from error
        for leaf, (shape, _), field in zip(leaves, layout.formats, layout.fields, strict=True):
            if leaf.shape != shape:
                raise EnvError(f"gave an {field} of shape {leaf.shape}, but its sub-environments together have {shape}")
        return leaves

    def _row(self, name: str, values: Any, dtype: type) -> np.ndarray:
        row: np.ndarray = np.array(values, dtype)
        if row.size != self.count:
            raise EnvError(
                f"gave {name} of shape {row.shape}, but needs one for each of its {self.count} sub-environments"
            )
        return row.reshape(self.count)
