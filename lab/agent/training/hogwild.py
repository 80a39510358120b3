"""Hogwild (Recht et al., 2011), as in A3C: several processes learn into one set of weights, without locks.

Their steps interleave as the operating system sees fit, so this alone of the lab's stages is not reproducible.
"""

import logging
import multiprocessing
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from multiprocessing.connection import Connection
from typing import Any

import torch.multiprocessing  # noqa: F401  (lets shared tensors travel through pipes)
from torch import Tensor

from lab.agent.config import AgentConfig
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.target import Target
from lab.agent.training.online import OnlineStage
from lab.agent.training.warm_start import warm_start
from lab.env.config import EnvConfig
from lab.runtime.stage import Stage, StageContext
from lab.runtime.state import Segment, State, load_whole
from lab.util.errors import LabError
from lab.util.machine import limit_threads
from lab.util.processes import start_process
from lab.util.seeding import derive_seed, seed_everything

logger = logging.getLogger(__name__)

Buffers = dict[str, dict[str, Tensor]]  # by optimiser, then by buffer

_SECONDS_TO_CLOSE = 1.0


class HogwildStage(Stage):
    """`workers` online learners, the first in this process. The budget counts the frames of them all.

    With `shared` they all step the same memory. With `synced` each keeps its own copy, steps the central one with its
    gradient and then copies that, so their devices may differ.
    """

    def __init__(self, agent: AgentConfig, env: EnvConfig, context: StageContext, mode: str, workers: int) -> None:
        self.budget = env.max_frame or 0
        self._stopwatch = context.stopwatch
        context = replace(context, workers=1, open_executor=None)
        self._own = _Learner(agent, env, context)
        self._started: list[_Remote] = []
        self._frames = [0] * workers
        self._episodes: list[dict[str, Any]] = []
        self._warm_start, self._begun = agent.warm_start, False
        self._recipe = agent.model_copy(update={"warm_start": None}), env, context, mode

    @cached_property
    def _others(self) -> list["_Remote"]:
        """Started when first needed, so that checking a spec starts no process."""
        agent, env, context, mode = self._recipe
        buffers = self._own.publish(mode)
        for rank in range(1, len(self._frames)):
            slot = (context.device_slot or 0) + (rank if mode == "synced" else 0)
            own_context = StageContext(derive_seed(context.seed, "worker", rank), context.engine, context.threads, slot)
            self._started.append(_Remote(rank, agent, env, own_context))
        for other in self._started:
            other.call("join", buffers, mode)
        self._stopwatch.lap("starting")
        return self._started

    @property
    def engine(self) -> str:
        return self._own.stage.engine

    def operator_seconds(self) -> dict[str, float]:
        return self._own.stage.operator_seconds()

    @property
    def position(self) -> int:
        return sum(self._frames)

    def _begin(self) -> None:
        """Take in what a new run starts from. A resumed one has it in its checkpoint, and never needs the source."""
        if not self._begun:
            for other in self._others:
                other.call("begin", self._warm_start)
            self._own.begin()
            self._begun = True

    def advance(self, until: int, deadline: float) -> None:
        self._begin()
        share = -(-until // len(self._frames))
        for other in self._others:
            other.send("advance", share, deadline)
        reports = [self._own.advance(share, deadline), *(other.receive() for other in self._others)]
        self._stopwatch.lap("waiting")
        ended = []
        for rank, (frames, episodes) in enumerate(reports):
            self._frames[rank] = frames
            first_copy = rank * self._own.stage.collector.num_envs
            ended += [
                row | {"frame": row["frame"] * len(reports), "copy": first_copy + row["copy"]} for row in episodes
            ]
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
        self._begin()
        others = [_map_segments(other.call("state_dict"), other.segment) for other in self._others]
        return {"frames": self._frames, "own": self._own.stage.state_dict(), "others": others}

    def load_state_dict(self, state: State) -> None:
        self._frames, self._begun = list(state["frames"]), True
        for other, saved in zip(self._others, state["others"], strict=True):
            other.call(
                "load_state_dict", _map_segments(saved, lambda part: Segment(part.name, partial(dict, part.read())))
            )
        self._own.load_state_dict(state["own"])
        self.exact_resume = False
        logger.info("Hogwild's workers interleave differently every time, so this resume is not exact.")

    def close(self) -> None:
        for other in self._started:
            other.close()
        self._own.stage.close()


class _Learner:
    """One process's online stage, with the calls that tie it to the others."""

    def __init__(self, agent: AgentConfig, env: EnvConfig, context: StageContext) -> None:
        self.stage = OnlineStage(agent, env, context)
        self._optimisers = self.stage.algorithm.parts(Optimiser)
        self._segments: dict[str, Segment] = {}

    def publish(self, mode: str) -> Buffers:
        def central(buffer: Tensor) -> Tensor:
            return (buffer if mode == "shared" else buffer.to("cpu", copy=True)).share_memory_()

        buffers = {
            name: {key: central(buffer) for key, buffer in each.buffers().items()}
            for name, each in self._optimisers.items()
        }
        self.join(buffers, mode)
        return buffers

    def join(self, buffers: Buffers, mode: str) -> None:
        self._joined = buffers, mode
        for name, optimiser in self._optimisers.items():
            if mode == "shared":
                optimiser.adopt(buffers[name])
            else:
                optimiser.central = buffers[name]
                optimiser.weights.copy_(buffers[name]["weights"])
        for target in self.stage.algorithm.parts(Target).values():
            target.follow(rate=1.0)

    def advance(self, until: int, deadline: float) -> tuple[int, list[dict[str, Any]]]:
        if self.stage.position < until:
            self.stage.advance(until, deadline)
        return self.stage.position, self.stage.take_episodes()

    def opt_step(self) -> int:
        return self.stage.algorithm.opt_step

    def state_dict(self) -> State:
        """Segments stay here, and are fetched only if the checkpoint lacks them."""
        self._segments.clear()

        def hold_back(segment: Segment) -> Segment:
            self._segments[segment.name] = segment
            return Segment(segment.name, dict)

        return _map_segments(self.stage.state_dict(), hold_back)

    def read_segment(self, name: str) -> State:
        return self._segments[name].read()

    def load_state_dict(self, state: State) -> None:
        algorithm = self.stage.algorithm
        load_whole(self.stage, state, "a Hogwild worker")
        if (
            self.stage.algorithm is not algorithm
        ):  # built anew to suit the checkpoint, and so not yet tied to the others
            self._optimisers = self.stage.algorithm.parts(Optimiser)
            self.join(*self._joined)
            self.stage.load_state_dict(state)
        self._overwrite_central()

    def begin(self, source: str | None = None) -> None:
        if source is not None:
            warm_start(self.stage.algorithm, source)
        self.stage.begin()
        self._overwrite_central()

    def _overwrite_central(self) -> None:
        for optimiser in self._optimisers.values():
            for key, buffer in (optimiser.central or {}).items():
                buffer.copy_(optimiser.buffers()[key])


class _Remote:
    """A learner in another process."""

    def __init__(self, rank: int, agent: AgentConfig, env: EnvConfig, context: StageContext) -> None:
        self._rank = rank
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = start_process(
            _serve, theirs, agent.model_dump(mode="json"), env.model_dump(mode="json"), context
        )
        theirs.close()

    def send(self, method: str, *arguments: Any) -> None:
        try:
            self._pipe.send((method, arguments))
        except OSError:
            self.receive()

    def receive(self) -> Any:
        try:
            cause, result = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(_SECONDS_TO_CLOSE)
            raise LabError(f"Hogwild worker {self._rank} died with exit code {self._process.exitcode}") from None
        if cause:
            error = LabError(f"Hogwild worker {self._rank} failed: {cause}")
            error.add_note(result)
            raise error
        return result

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def segment(self, held_back: Segment) -> Segment:
        return Segment(f"worker{self._rank}-{held_back.name}", partial(self.call, "read_segment", held_back.name))

    def close(self) -> None:
        self._pipe.close()
        self._process.join(_SECONDS_TO_CLOSE)
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection, agent: State, env: State, context: StageContext) -> None:
    limit_threads(context.threads)
    seed_everything(context.seed)
    learner = None
    try:
        learner = _Learner(AgentConfig.model_validate(agent), EnvConfig.model_validate(env), context)
        while True:
            method, arguments = pipe.recv()
            pipe.send((None, getattr(learner, method)(*arguments)))
    except (EOFError, ConnectionError):
        pass
    except Exception as error:
        pipe.send((f"{type(error).__name__}: {error}", traceback.format_exc()))
    finally:
        if learner is not None:
            learner.stage.close()


def _map_segments(state: Any, function: Callable[[Segment], Segment]) -> Any:
    if isinstance(state, dict):
        return {key: _map_segments(value, function) for key, value in state.items()}
    if isinstance(state, list):
        return [_map_segments(value, function) for value in state]
    return function(state) if isinstance(state, Segment) else state
