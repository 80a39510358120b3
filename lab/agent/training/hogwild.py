"""Hogwild (Recht et al., 2011), as in A3C: several processes learn into one set of weights, without locks.

Their steps interleave as the operating system sees fit, so this alone of the lab's stages is not reproducible.
"""

import logging
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from lab.agent.config import AgentConfig
from lab.agent.training.hogwild_worker import HogwildLearner, map_segments, serve
from lab.env.config import EnvConfig
from lab.runtime.stage import Stage, StageContext
from lab.runtime.state import Segment, State
from lab.util.errors import InputError
from lab.util.seeding import derive_seed
from lab.util.workers import Worker, close_workers

logger = logging.getLogger(__name__)

_SECONDS_TO_CLOSE = 1.0


class HogwildStage(Stage):
    """`workers` online learners, the first in this process. The budget counts the frames of them all.

    With `shared` they all step the same memory. With `synced` each keeps its own copy, steps the central one with its
    gradient and then copies that, so their devices may differ.
    """

    def __init__(self, agent: AgentConfig, env: EnvConfig, context: StageContext, mode: str, workers: int) -> None:
        if mode == "synced" and agent.algorithm_class.projects_weights:
            raise InputError(
                f"meta.distributed: {agent.algorithm_class.__name__} changes its weights between steps, which `synced` "
                "does not pass on to the central ones; use `shared`"
            )
        self.budget = env.max_frame or 0
        self._agent, self._env, self._context, self._mode = agent, env, context, mode
        self._own = HogwildLearner(agent, env, replace(context, workers=1, open_executor=None))
        self._started: list[_RemoteLearner] = []
        self._frames = [0] * workers
        self._episodes: list[dict[str, Any]] = []

    @cached_property
    def _others(self) -> list["_RemoteLearner"]:
        """Started when first needed, and never in a dry run."""
        agent, context, mode = self._agent.model_copy(update={"warm_start": None}), self._context, self._mode
        buffers = self._own.share_buffers(mode)
        for rank in range(1, 1 if context.dry_run else len(self._frames)):
            slot = (context.device_slot or 0) + (rank if mode == "synced" else 0)
            own_context = StageContext(derive_seed(context.seed, "worker", rank), context.engine, context.threads, slot)
            self._started.append(_RemoteLearner(rank, agent, self._env, own_context))
        for other in self._started:
            other.call("join", buffers, mode)
        context.stopwatch.lap("starting")
        return self._started

    @property
    def engine(self) -> str:
        return self._own.stage.engine

    def operator_seconds(self) -> dict[str, float]:
        return self._own.stage.operator_seconds()

    @property
    def position(self) -> int:
        return sum(self._frames)

    def begin(self) -> None:
        for other in self._others:
            other.call("begin", self._agent.warm_start)
        self._own.begin()

    def advance(self, until: int, deadline: float) -> None:
        share = -(-until // len(self._frames))
        for other in self._others:
            other.send(("advance", (share, deadline)))
        reports = [self._own.advance(share, deadline), *(other.receive() for other in self._others)]
        self._context.stopwatch.lap("waiting")
        ended = []
        for rank, (frames, episodes) in enumerate(reports):
            self._frames[rank] = frames
            first_env = rank * self._own.stage.collector.num_envs
            ended += [row | {"frame": row["frame"] * len(reports), "copy": first_env + row["copy"]} for row in episodes]
        self._episodes += sorted(ended, key=lambda row: row["frame"])

    def take_episodes(self) -> list[dict[str, Any]]:
        episodes, self._episodes = self._episodes, []
        return episodes

    def metrics(self) -> dict[str, float]:
        metrics = self._own.stage.metrics()
        return metrics | {"opt_step": metrics["opt_step"] + sum(other.call("opt_step") for other in self._others)}

    def policy_state(self) -> State:
        return self._own.stage.policy_state()

    def state_dict(self) -> State:
        others = [other.state_dict() for other in self._others]
        return {"frames": self._frames, "own": self._own.stage.state_dict(), "others": others}

    def load_state_dict(self, state: State) -> None:
        self._frames = list(state["frames"])
        for other, saved in zip(self._others, state["others"], strict=True):
            other.load_state_dict(saved)
        self._own.load_state_dict(state["own"])
        self.exact_resume = False
        logger.info("Hogwild's workers interleave differently every time, so this resume is not exact.")

    def close(self) -> None:
        close_workers(self._started, _SECONDS_TO_CLOSE)
        self._own.stage.close()


class _RemoteLearner(Worker):
    """A `HogwildLearner` in another process."""

    def __init__(self, rank: int, agent: AgentConfig, env: EnvConfig, context: StageContext) -> None:
        configs = agent.model_dump(mode="json"), env.model_dump(mode="json")
        super().__init__(serve, rank, *configs, context, name=f"Hogwild worker {rank}")
        self._rank = rank

    def call(self, method: str, *arguments: Any) -> Any:
        self.send((method, arguments))
        return self.receive()

    def state_dict(self) -> State:
        def fetch_lazily(segment: Segment) -> Segment:
            return Segment(f"worker{self._rank}-{segment.name}", partial(self.call, "read_segment", segment.name))

        return map_segments(fetch_lazily, self.call("state_dict"))

    def load_state_dict(self, state: State) -> None:
        self.call("load_state_dict", map_segments(lambda part: Segment(part.name, partial(dict, part.read())), state))
