"""The options of a run: one record, which goes whole from the command to each stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.util.errors import InputError, naming
from lab.util.paths import check_name, user_path

Callback = Callable[[dict[str, Any]], bool | None]


@dataclass(frozen=True)
class Options:
    """What a command is told beside its spec. The fields have the names of its flags, and none changes training."""

    data_dir: str | Path = "data"
    workers: int | None = None
    callbacks: Sequence[Callback] = ()
    progress: Callable[[Any], None] | None = None
    render: bool | None = None  # unless set, only `enjoy` draws
    cuda_offset: int = 0
    ray_address: str | None = None
    run_id: str | None = None
    # For the modes that use a saved policy:
    episodes: int | None = None
    checkpoint: str | int | None = None
    out: str | Path | None = None
    force: bool = False
    stochastic: bool = False

    def __post_init__(self) -> None:
        for name, value in (("workers", self.workers), ("episodes", self.episodes)):
            if value is not None and (isinstance(value, bool) or not isinstance(value, int) or value < 1):
                raise InputError(f"{name} should be a whole number, at least 1 (found {value!r})")
        if self.run_id is not None:
            if not isinstance(self.run_id, str):
                raise InputError(f"run_id should be text (found {self.run_id!r})")
            with naming("--run-id"):
                check_name(self.run_id)
        if not (isinstance(self.callbacks, Sequence) and all(map(callable, self.callbacks))):
            raise InputError(f"callbacks should be a list of functions (found {self.callbacks!r})")
        if self.progress and not callable(self.progress):
            raise InputError(f"progress should be a function, such as print (found {self.progress!r})")

    @property
    def data_folder(self) -> Path:
        return user_path(self.data_dir).absolute()
