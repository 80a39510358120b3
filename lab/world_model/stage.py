"""What the world model's stages have in common."""

import time
from abc import abstractmethod

from lab.runtime.stage import Stage
from lab.world_model.workshop import Workshop


class Piecework(Stage):
    """A stage that does one small piece of work after another, and takes its inputs only when it starts."""

    activity: str  # what its time is charged to
    done = 0

    def __init__(self, workshop: Workshop, name: str, round_number: int, budget: int) -> None:
        self.workshop, self.name, self.round, self.budget = workshop, name, round_number, budget

    @property
    def engine(self) -> str:
        return self.workshop.engine

    @property
    def position(self) -> int:
        return self.done

    def advance(self, until: int, deadline: float) -> None:
        self.work()
        while self.done < until and time.monotonic() < deadline:
            self.work()
        if self.done >= self.budget:
            self.finish()
        self.workshop.context.stopwatch.lap(self.activity)

    @abstractmethod
    def work(self) -> None:
        """Do the next piece, and add it to `done`."""

    @abstractmethod
    def finish(self) -> None:
        """Hand the result to the workshop. A finished stage's `load_state_dict` must hand it over again."""

    def close(self) -> None:
        self.workshop.close()
