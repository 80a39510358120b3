"""Episodes and datasets: record, load, check and convert them. Nothing here imports torch."""

from typing import TYPE_CHECKING

from lab.util.exports import lazy_exports

if TYPE_CHECKING:
    from lab.experience import loaders
    from lab.experience.dataset import Dataset, load
    from lab.experience.episode import Episode, StepState
    from lab.experience.inspection import summarise, validate
    from lab.experience.recording.buffer import StepBuffer
    from lab.experience.recording.recorder import Recorder
    from lab.experience.recording.wrapper import RecordEpisodes
    from lab.experience.saving import save, split

__getattr__, __dir__ = lazy_exports(__name__, __file__)
