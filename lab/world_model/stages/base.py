"""What the world model's stages have in common."""

import time
from abc import abstractmethod

from lab.runtime.stage import Stage
from lab.world_model.context import PipelineContext


class IncrementalStage(Stage):
    """A stage that advances in small increments (an episode, a file, a gradient step), and reads its inputs lazily."""

    activity: str  # what its time is charged to
    done = 0

    def __init__(self, context: PipelineContext, name: str, round_number: int, budget: int) -> None:
        self.context, self.name, self.round, self.budget = context, name, round_number, budget

    @property
    def engine(self) -> str:
        return self.context.engine

    @property
    def position(self) -> int:
        return self.done

    def advance(self, until: int, deadline: float) -> None:
        self.work()
        while self.done < until and time.monotonic() < deadline:
            self.work()
        if self.done >= self.budget:
            self.finish()
        self.context.session.stopwatch.lap(self.activity)

    @abstractmethod
    def work(self) -> None:
        """Do the next increment, and add it to `done`."""

    @abstractmethod
    def finish(self) -> None:
        """Store the result in the context. A finished stage's `load_state_dict` must store it again."""

    def close(self) -> None:
        self.context.close()
