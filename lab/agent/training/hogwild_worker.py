"""What each of Hogwild's processes runs: an online stage whose optimisers step shared weights."""

from collections.abc import Callable
from typing import Any

import torch.multiprocessing  # noqa: F401  (lets shared tensors travel through pipes)
from torch import Tensor

from lab.agent.config import AgentConfig
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.target import Target
from lab.agent.training.online import OnlineStage
from lab.agent.training.warm_start import warm_start
from lab.env.config import EnvConfig
from lab.runtime.stage import StageContext
from lab.runtime.state import Segment, State, load_whole
from lab.util.errors import LabError
from lab.util.machine import limit_threads
from lab.util.seeding import seed_everything
from lab.util.trees import map_data
from lab.util.workers import Parent

Buffers = dict[str, dict[str, Tensor]]  # by optimiser, then by buffer


class HogwildLearner:
    """Its methods are what the Hogwild stage asks of every process, its own included."""

    def __init__(self, agent: AgentConfig, env: EnvConfig, context: StageContext) -> None:
        self.stage = OnlineStage(agent, env, context)
        self._segments: dict[str, Segment] = {}

    def share_buffers(self, mode: str) -> Buffers:
        """Put the optimisers' buffers in shared memory, for the other processes to `join`."""

        def central(buffer: Tensor) -> Tensor:
            return (buffer if mode == "shared" else buffer.to("cpu", copy=True)).share_memory_()

        buffers = {
            name: {key: central(buffer) for key, buffer in each.buffers().items()}
            for name, each in self.stage.algorithm.parts(Optimiser).items()
        }
        self.join(buffers, mode)
        return buffers

    def join(self, buffers: Buffers, mode: str) -> None:
        self._joined = buffers, mode
        for name, optimiser in self.stage.algorithm.parts(Optimiser).items():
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

        return map_segments(hold_back, self.stage.state_dict())

    def read_segment(self, name: str) -> State:
        return self._segments[name].read()

    def load_state_dict(self, state: State) -> None:
        algorithm = self.stage.algorithm
        load_whole(self.stage, state, "a Hogwild worker")
        if self.stage.algorithm is not algorithm:  # rebuilt to suit the checkpoint, so it has to join again
            self.join(*self._joined)
            self.stage.load_state_dict(state)
        self._overwrite_central()

    def begin(self, source: str | None = None) -> None:
        if source is not None:
            warm_start(self.stage.algorithm, source)
        self.stage.begin()
        self._overwrite_central()

    def _overwrite_central(self) -> None:
        for optimiser in self.stage.algorithm.parts(Optimiser).values():
            for key, buffer in (optimiser.central or {}).items():
                buffer.copy_(optimiser.buffers()[key])


def map_segments(function: Callable[[Segment], Segment], state: State) -> Any:
    return map_data(lambda leaf: function(leaf) if isinstance(leaf, Segment) else leaf, state)


def serve(parent: Parent, rank: int, agent: State, env: State, context: StageContext) -> None:
    """Answer calls to the methods of this process's learner."""
    limit_threads(context.threads)
    seed_everything(context.seed)
    try:
        learner = HogwildLearner(AgentConfig.model_validate(agent), EnvConfig.model_validate(env), context)
        parent.cleanup.callback(learner.stage.close)
        for method, arguments in parent:
            parent.send(getattr(learner, method)(*arguments))
    except Exception as error:
        raise LabError(f"Hogwild worker {rank} failed: {type(error).__name__}: {error}") from error
