"""Episodes and datasets: record, load, check and convert them. Nothing here imports torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lab.experience.buffer import StepBuffer, StepState
    from lab.experience.dataset import Dataset, load
    from lab.experience.episode import Episode
    from lab.experience.inspection import summarise, validate
    from lab.experience.recorder import Recorder
    from lab.experience.saving import save, split
    from lab.experience.wrapper import RecordEpisodes

__all__ = [
    "Dataset",
    "Episode",
    "RecordEpisodes",
    "Recorder",
    "StepBuffer",
    "StepState",
    "load",
    "save",
    "split",
    "summarise",
    "validate",
]
_MODULES = {
    "buffer": ("StepBuffer", "StepState"),
    "dataset": ("Dataset", "load"),
    "episode": ("Episode",),
    "inspection": ("summarise", "validate"),
    "recorder": ("Recorder",),
    "saving": ("save", "split"),
    "wrapper": ("RecordEpisodes",),
}


def __getattr__(name: str) -> Any:
    """Names are imported on first use, since every training run imports a small part of this package."""
    if name == "loaders":
        return importlib.import_module(f"{__name__}.loaders")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
