"""Hindsight replay (Andrychowicz et al., 2017): sampled steps are given goals that their own episode reached."""

import logging
from collections.abc import Callable
from itertools import accumulate

import numpy as np
from gymnasium import spaces

from lab.agent.memory.config import HindsightConfig
from lab.agent.memory.storage import Batch, Storage
from lab.agent.observations import Observations
from lab.agent.records import VECTOR
from lab.env.errors import EnvError
from lab.env.spaces.goals import ACHIEVED, DESIRED, Verdicts
from lab.experience.episode import Step
from lab.maths.returns import n_step_window
from lab.util.errors import InputError

logger = logging.getLogger(__name__)

Judge = Callable[[np.ndarray, np.ndarray], Verdicts]  # of achieved and desired goals
_STEPS_CHECKED = 1000
_LANE = 2**40  # more steps than one environment will ever take


class Hindsight:
    """Gives a replay's batches other goals. `rescale` preprocesses the environment's rewards as for real steps."""

    def __init__(
        self, config: HindsightConfig, storage: Storage, judge: Judge, rescale: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._config, self._storage, self._judge, self._rescale = config, storage, judge, rescale
        self._episodes = _EpisodeIndex(storage)
        self._achieved, self._desired = _goal_columns(storage.observations)
        self._unchecked = _STEPS_CHECKED
        self.used = False
        _require_rewards(judge, self._achieved.blank())
        if (normaliser := storage.observations.normaliser) is not None:
            # Real goals may never vary, and by their statistics alone new ones would all be clipped to the same value.
            normaliser.also_cover(self._desired.columns, self._achieved.columns)

    def relabel(self, batch: Batch[np.ndarray], indices: np.ndarray, rng: np.random.Generator) -> Batch[np.ndarray]:
        """Change the batch in place: `goals` of every `goals` + 1 samples, on average."""
        storage, arrays, self.used = self._storage, self._storage.ring.arrays, True
        chosen = np.flatnonzero(rng.random(len(indices)) * (self._config.goals + 1) >= 1)
        if not len(chosen):
            return batch
        steps = storage.step_numbers(indices[chosen])
        earlier, later = self._episodes.around(steps)
        nearest = {"future": np.zeros_like(later), "final": later, "episode": -earlier}[self._config.strategy]
        sources = steps + rng.integers(nearest, later, endpoint=True) * storage.num_envs
        goal = self._after(sources % storage.capacity)[:, self._achieved.columns]

        ahead = np.arange(storage.n_step)[:, None]
        window = (steps + np.minimum(ahead, later) * storage.num_envs) % storage.capacity
        reward, terminal = self._outcomes(window, goal)
        batch.reward[chosen], batch.discount[chosen], last = n_step_window(
            reward, terminal, ahead <= later, storage.gamma
        )
        ends = window[last, np.arange(len(chosen))]
        if batch.next_mask is not None:
            batch.next_mask[chosen] = arrays["next_mask"][ends]
        for features, at, after in (batch.observation, window[0], False), (batch.next_observation, ends, True):
            raw = storage.raw_features(at, after)
            self._frames(raw[VECTOR])[:, :, self._desired.columns] = goal[:, None]
            for key, part in storage.observations.normalise(raw).items():
                features[key][chosen] = part
        return batch

    def check(self, step: Step) -> None:
        """Warn if, among a run's first steps, `compute_reward` does not give the reward that was paid."""
        if not self._unchecked:
            return
        self._unchecked -= 1
        computed, _ = self._judge(step.next_observation[ACHIEVED], step.observation[DESIRED])
        assert computed is not None
        differs = ~np.isclose(computed, step.reward, atol=1e-5)
        for index in np.flatnonzero(differs if step.idle is None else differs & ~step.idle)[:1]:
            self._unchecked = 0
            logger.warning(
                "agent.memory.her: a step paid %g, but compute_reward gives %g for its goals, so relabelled rewards "
                "are not like the real ones. A wrapper that changes rewards or goals needs its own compute_reward",
                *(step.reward[index], computed[index]),
            )

    def _outcomes(self, window: np.ndarray, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rewards and the terminal flags that (n, B) steps would have had with (B, features) goals."""
        indices = window.ravel()
        achieved = self._achieved.read(self._after(indices)[:, self._achieved.columns])
        reward, reached = self._judge(achieved, self._desired.read(np.tile(goal, (len(window), 1))))
        assert reward is not None
        terminal = self._storage.ring.arrays["terminal"][indices]
        if reached is not None:
            if terminal.any():  # an end that was not for reaching the old goal, such as a crash, stays one
                before = self._frames(self._storage.raw_features(indices[terminal], after=False)[VECTOR])
                old_goal = self._desired.read(before[:, -1, self._desired.columns])
                terminal[terminal] = np.logical_not(self._judge(achieved[terminal], old_goal)[1])  # type: ignore[arg-type]
            terminal |= reached
        return self._rescale(reward).reshape(window.shape), terminal.reshape(window.shape)

    def _after(self, indices: np.ndarray) -> np.ndarray:
        return self._frames(self._storage.raw_features(indices, after=True)[VECTOR])[:, -1]

    def _frames(self, vectors: np.ndarray) -> np.ndarray:
        """Return a (B, history, features) view."""
        return vectors.reshape(len(vectors), self._storage.observations.history, -1)


class _EpisodeIndex:
    """Where the episodes in a replay begin. It follows from the ring alone, so a checkpoint need not hold it."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        # Sorted, as environment × _LANE + time. The first and the last are no episode's, and bound every search.
        self._starts = np.array([-1, storage.num_envs * _LANE + _LANE - 1])
        self._known = 0

    def around(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how many steps of its episode the replay holds before each of these, and how many after."""
        storage = self._storage
        stop, count = storage.ring.added, storage.num_envs
        oldest = stop - len(storage)
        unseen = np.arange(max(self._known, oldest), stop)
        if len(new := unseen[storage.ring.arrays["starts"][unseen % storage.capacity]]):
            kept = self._starts[self._starts % _LANE >= oldest // count]
            self._starts = np.sort(np.concatenate([kept, self._keys(new)]), kind="stable")
        self._known = stop
        keys = self._keys(steps)
        next_episode = np.searchsorted(self._starts, keys, side="right")
        earlier = np.minimum(keys - self._starts[next_episode - 1], (steps - oldest) // count)
        return earlier, np.minimum(self._starts[next_episode] - 1 - keys, (stop - 1 - steps) // count)

    def _keys(self, steps: np.ndarray) -> np.ndarray:
        time, env = np.divmod(steps, self._storage.num_envs)
        return env * _LANE + time


class _Goal:
    """A goal's columns among an observation's features."""

    def __init__(self, observations: Observations, key: str) -> None:
        ends = dict(
            zip(observations.vectors, accumulate(leaf.size for leaf in observations.vectors.values()), strict=True)
        )
        self._leaf, self._space = observations.vectors[key], observations.space[key]  # type: ignore[index]
        self.columns = slice(ends[key] - self._leaf.size, ends[key])

    def blank(self) -> np.ndarray:
        """Return a batch of one goal that means nothing."""
        return np.zeros((1, *self._space.shape), self._space.dtype) + getattr(self._space, "start", 0)

    def read(self, features: np.ndarray) -> np.ndarray:
        """Return goals as the environment gave them."""
        values = features if self._leaf.values is None else self._leaf.values[features.nonzero()[1]]
        return values.astype(self._space.dtype).reshape(len(features), *self._space.shape)


def _require_rewards(judge: Judge, goal: np.ndarray) -> None:
    try:
        reward, _ = judge(goal, goal)
    except EnvError as error:
        raise InputError(f"agent.memory.her: goals must be judged with an empty info, but: {error}") from error
    if reward is None:
        raise InputError("agent.memory.her needs the environment's compute_reward(achieved_goal, desired_goal, info)")


def _goal_columns(observations: Observations) -> tuple[_Goal, _Goal]:
    space = observations.space
    if not (isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.keys()):
        raise InputError(
            f"agent.memory.her needs a goal environment, whose observation is a Dict with {ACHIEVED} and {DESIRED}; "
            f"found {space}"
        )
    leaves = [observations.vectors.get(key) for key in (ACHIEVED, DESIRED)]
    if not (leaves[0] and leaves[1] and leaves[0].size == leaves[1].size):
        raise InputError(
            f"agent.memory.her: {ACHIEVED} and {DESIRED} must have one shape, and be neither nested nor images; "
            f"found {space[ACHIEVED]} and {space[DESIRED]}"
        )
    return _Goal(observations, ACHIEVED), _Goal(observations, DESIRED)
