"""What all loaders share: their options, repeating, epochs, prefetching, and a worker's share of the data."""

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lab.experience.loaders.streams import chain_ahead
from lab.util.errors import InputError
from lab.util.seeding import derive_seed


@dataclass(frozen=True)
class LoaderOptions:
    batch_size: int | None = None  # None yields single samples; episodes and pairs are batched as lists
    drop_remainder: bool = False
    shuffle_buffer: int = 0  # in samples; if set, files and episodes are also read in a random order
    seed: int = 0
    repeat: int | None = 1  # passes over the data; None for ever
    batches_per_epoch: int | None = None  # exactly so many, over all workers, repeating the data if need be
    prefetch: int = 0  # batches that a thread prepares ahead
    parallel_reads: int = 1  # files being read at once; the result does not depend on it
    reward_shift: float = 0.0
    action_clipping: tuple[float, float] | None = None
    img_pad: int = 0
    resize: tuple[int, int] | None = None  # height and width
    decoder: Callable[[Any], Any] | None = None  # from episode to episode; for `records`, from bytes to arrays

    def __post_init__(self) -> None:
        least = dict.fromkeys(("batch_size", "repeat", "batches_per_epoch", "parallel_reads"), 1)
        for name, minimum in (least | dict.fromkeys(("shuffle_buffer", "prefetch", "img_pad"), 0)).items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise InputError(f"{name} must be at least {minimum}, not {value}")
        if self.action_clipping and self.action_clipping[0] > self.action_clipping[1]:
            raise InputError(f"action_clipping is (low, high), not {self.action_clipping}")
        if self.resize and min(self.resize) < 1:
            raise InputError(f"resize is a positive (height, width), not {self.resize}")

    @property
    def endless(self) -> bool:
        """Whether passes over the data follow one another for as long as items are asked for."""
        return self.repeat is None or self.batches_per_epoch is not None


@dataclass(frozen=True)
class Pass:
    """One worker's part in one pass over the data."""

    worker: int
    workers: int
    seed: int  # the same in every worker

    def random(self, purpose: str, shared: bool = False) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, purpose, 0 if shared else self.worker))


class Loader:
    """Iterating gives the same items every time; `set_epoch` gives another order and other augmentations."""

    def __init__(self, read: Callable[[Iterator[Pass]], Iterator[Any]], options: LoaderOptions) -> None:
        self._read = read
        self.options = options
        self.epoch = 0
        if "torch" in sys.modules:
            from torch.utils.data import IterableDataset

            IterableDataset.register(Loader)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        options, (worker, workers) = self.options, _worker()
        numbers = itertools.count() if options.endless else range(options.repeat or 0)
        items = self._read(Pass(worker, workers, derive_seed(options.seed, self.epoch, number)) for number in numbers)
        if options.batches_per_epoch is not None:
            items = itertools.islice(items, len(range(worker, options.batches_per_epoch, workers)))
        return chain_ahead([items], 1, options.prefetch) if options.prefetch else items


def _worker() -> tuple[int, int]:
    torch_data = sys.modules.get("torch.utils.data")
    info = torch_data.get_worker_info() if torch_data else None
    return (info.id, info.num_workers) if info else (0, 1)
