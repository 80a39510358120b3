"""The last stage: CMA-ES evolves the linear controller, and the executor plays its candidates."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from cmaes import CMA

from lab.agent.actions import BoxActions
from lab.runtime.checkpoint import read_state
from lab.runtime.state import State
from lab.util.errors import LabError
from lab.world_model.context import PipelineContext
from lab.world_model.playing import in_order, score, shortened
from lab.world_model.stages.base import IncrementalStage

logger = logging.getLogger(__name__)

# The search is seeded anew in each generation, and never asked whether to stop.
_UNSAVED = ("_rng", "_funhist_values")
_MIN_VARIANCE = 0.003  # keeps whitening from magnifying a feature that hardly moves
_MAX_INITIAL_OUTPUT = 0.99  # tanh reaches a bound only at infinity


class ControllerStage(IncrementalStage):
    """Its policy is the mean of the search's distribution, which is steadier than the luckiest candidate."""

    activity = "evolving"

    def __init__(self, context: PipelineContext, name: str, round_number: int) -> None:
        assert context.env.max_frame is not None
        super().__init__(context, name, round_number, context.env.max_frame)
        self._config = context.config.controller
        self._candidates: np.ndarray | None = None  # of the generation under way
        self._returns: list[float] = []  # its episodes so far, candidate by candidate
        self._playing: Iterator[dict[str, Any]] | None = None
        self._rows: list[dict[str, Any]] = []
        self._summary: dict[str, float] = {}

    @cached_property
    def _search(self) -> CMA:
        return CMA(np.zeros(self._start.size), self._config.sigma, population_size=self._config.population)

    @cached_property
    def _start(self) -> np.ndarray:
        model = self.context.model
        return model["controller"] if "controller" in model else self._untrained()

    @cached_property
    def _axes(self) -> np.ndarray:
        """The whitening matrix, from the search's coordinates to weights. CMA-ES would be slow to learn it."""
        model, rows = self.context.model, len(self._start)
        if not self._config.whiten:
            return np.eye(rows)
        moments = model["memory" if self._config.use_memory else "vision"]["feature_moments"]
        values, vectors = np.linalg.eigh(moments.astype(np.float64))
        return vectors / np.sqrt(rows * (values.clip(0) + _MIN_VARIANCE))

    def work(self) -> None:
        if self._candidates is None:
            self._search.reseed_rng(self._seed("candidates"))
            self._candidates = np.stack([self._search.ask() for _ in range(self._config.population)])
        self._playing = self._playing or self._play(self._candidates)
        row = next(self._playing)
        self.done += row["length"]
        self._rows.append(row | {"frame": self.done, "copy": len(self._returns) // self._config.episodes})
        self._returns.append(float(row["total_reward"]))
        if len(self._returns) == self._config.population * self._config.episodes:
            self._select(self._candidates)

    def finish(self) -> None:
        self.context.model["controller"] = self._controller(self._search.mean)
        self._cancel_episodes()

    def metrics(self) -> dict[str, float]:
        return {"opt_step": self._search.generation, **self._summary}

    def take_episodes(self) -> list[dict[str, Any]]:
        rows, self._rows = self._rows, []
        return rows

    def policy_state(self) -> State:
        return self.context.model | {"controller": self._controller(self._search.mean)}

    def state_dict(self) -> State:
        search = {name: value for name, value in vars(self._search).items() if name not in _UNSAVED}
        return {
            "done": self.done,
            "search": search | {"axes": self._axes},  # another CPU may find eigenvectors of the other sign
            "candidates": self._candidates,
            "returns": self._returns,
            "summary": self._summary,
        }

    def load_state_dict(self, state: State) -> None:
        self.done, self._candidates = state["done"], state["candidates"]
        self._returns, self._summary = state["returns"], state["summary"]
        search = dict(state["search"])
        axes = search.pop("axes", None)
        vars(self._search).update(search)  # `cmaes` offers no other way than pickling
        if axes is not None:
            self._axes = axes
        elif self._config.whiten and not self._axes_match_policy():
            logger.warning(
                "The checkpoint lacks the controller's whitening, and the latest policy does not confirm the one "
                "computed here, so this resume is not exact. On another CPU, the controller may have changed."
            )
            self.exact_resume = False
        self.context.model["controller"] = self._controller(self._search.mean)

    def _axes_match_policy(self) -> bool:
        """Say whether the search's mean still stands for the policy that was written with the checkpoint."""
        if not self._search.generation:  # the mean is 0, which says nothing
            return not self._returns
        try:
            written = read_state(self.context.prepath.file("_latest.safetensors", "model"))["controller"]
        except (OSError, LabError):
            return False
        return np.allclose(written, self._controller(self._search.mean), atol=1e-6)

    def _play(self, candidates: np.ndarray) -> Iterator[dict[str, Any]]:
        config, model = self._config, self.context.acting_model()
        common = {"env": shortened(self.context.env, config.max_t, config.patience), "replays": self.context.replays}
        episodes = [
            common | {"model": model | {"controller": self._controller(each)}, "seed": self._seed("episode", number)}
            for each in candidates
            for number in range(config.episodes)
        ]
        return in_order(self.context.executor, score, episodes[len(self._returns) :])

    def _select(self, candidates: np.ndarray) -> None:
        fitness = np.reshape(self._returns, (len(candidates), -1)).mean(1)
        self._search.tell(list(zip(candidates, (-fitness).tolist(), strict=True)))  # it minimises
        self._summary = {
            "best_fitness": float(fitness.max()),
            "mean_fitness": float(fitness.mean()),
            "spread": float(candidates.std(0).mean()),
        }
        self._candidates, self._returns, self._playing = None, [], None

    def _cancel_episodes(self) -> None:
        """The budget may end within a generation, whose other episodes must not reach the next stage."""
        if self._playing is not None:
            self._playing = None
            self.context.close()

    def _seed(self, *keys: int | str) -> int:
        return self.context.seed("controller", self.round, self._search.generation, *keys)

    def _controller(self, parameters: np.ndarray) -> np.ndarray:
        return (self._start + self._axes @ parameters.reshape(self._start.shape)).astype(np.float32)

    def _untrained(self) -> np.ndarray:
        controller, actions = np.zeros(self.context.controller_shape), self.context.actions
        if self._config.initial_action is not None and isinstance(actions, BoxActions):
            output = actions.from_env(np.array(self._config.initial_action))[0]
            controller[-1] = np.arctanh(output.clip(-_MAX_INITIAL_OUTPUT, _MAX_INITIAL_OUTPUT))
        return controller
