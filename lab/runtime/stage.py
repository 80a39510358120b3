"""A stage is one phase of learning. The session that runs it does all logging, evaluating and saving."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lab.runtime.executors.base import Executor
from lab.runtime.options import Options
from lab.runtime.state import State
from lab.runtime.stopwatch import Stopwatch
from lab.util.paths import Prepath


@dataclass(frozen=True)
class StageContext:
    """What a session gives each of its stages."""

    seed: int
    engine: str = "auto"  # auto, torch or fused
    threads: int = 1
    device_slot: int | None = 0  # chooses the GPU if the spec asks for one; None keeps to the CPU
    debug: bool = False  # dev mode: the torch engine, with gradient checks
    dry_run: bool = False  # the stages are built and begun only to check a spec: no process starts, nothing compiles
    options: Options = field(default_factory=Options)  # the run's, as this session has them
    prepath: Prepath | None = None  # where its files go; None if it writes none
    workers: int = 1  # processes reserved for this session
    open_executor: Callable[[], Executor] | None = None  # runs tasks on those reserved processes
    stopwatch: Stopwatch = field(default_factory=Stopwatch)


class Stage(ABC):
    """Work that advances towards a budget and can hand over all of its state between any two advances."""

    name = "train"  # its table is S_session_df_<name>.csv
    unit = "frames"  # what `position` and `budget` count
    exact_resume = True  # whoever clears it, on loading or later, logs why
    budget: int

    @property
    def engine(self) -> str:
        return "torch"

    @property
    @abstractmethod
    def position(self) -> int: ...

    def begin(self) -> None:  # noqa: B027
        """Load what a new run starts from, such as a warm start. A resumed stage gets `load_state_dict` instead."""

    @abstractmethod
    def advance(self, until: int, deadline: float) -> None:
        """Work until `position` reaches `until` or `time.monotonic()` passes `deadline`, and at least one step.

        The outcome never depends on where the pauses fall.
        """

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """Return the stage's columns for a row logged now (`opt_step`, `loss`, `lr`, ...), changing nothing."""

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state: State) -> None: ...

    def take_episodes(self) -> list[dict[str, Any]]:
        """Return a row for each training episode that has ended since the last call."""
        return []

    def operator_seconds(self) -> dict[str, float]:
        """Return the time spent in each operator that fell to PyTorch within a replayed step."""
        return {}

    def policy_state(self) -> State | None:
        """Return the policy as it stands, or None if this stage has none."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release environments, files and workers."""
