"""The `dataset` block of a spec."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, field_validator, model_validator

from lab.agent.datasets.in_memory import InMemory, held
from lab.agent.datasets.scaling import automatic_scale
from lab.spec.config import Config, Count, Number, Positive, PositiveCount
from lab.util.errors import InputError, LabError
from lab.util.trees import map_data

if TYPE_CHECKING:
    from lab.experience.dataset import Dataset

logger = logging.getLogger(__name__)

_USUAL_VALIDATION_SPLIT = 0.1
_OFFLINE_KEYS = ("max_step", "normalize_obs", "frame_op_len", "img_pad", "validation_split")
_LOADER_OPTIONS = {"name_filter", "salvage", "shapes", "convention", "max_episode_steps", "max_episode_bytes"}
_TABLE_OPTIONS = {"columns", "categories", "decimal"}
READING_KEYS = ("path", *sorted(_TABLE_OPTIONS), *sorted(_LOADER_OPTIONS))  # which episodes, and not how to learn


class ColumnsConfig(Config):
    """Which of a table's columns hold what. Letter case does not count, and a * in a name stands for any text."""

    observation: str | list[str] | None = None
    """What was seen before acting."""
    action: str | list[str] | None = None
    """What was done. Whole numbers and text are choices."""
    reward: str | None = None
    """What that earned."""
    episode: str | None = None
    """The id that an episode's rows share. Without one, the flags divide the rows."""
    step: str | None = None
    """A number or a time that puts an episode's rows in order."""
    next_observation: str | list[str] | None = None
    """What was seen after acting. It gives each episode's final observation."""
    terminated: str | None = None
    """Set where an episode reached its end. Without this, each one that is not truncated terminates."""
    truncated: str | None = None
    """Set where an episode was cut short."""


class DatasetConfig(Config):
    """Recorded experience: what an offline algorithm learns from, or what an online one's replay starts with."""

    path: str | list[str]
    """A file, folder, glob or URL, or a list of them, in any format that the lab reads. Saved as absolute paths.
    In Python, also a `Dataset` or a dataframe, which is copied into the run's folder."""
    columns: ColumnsConfig | None = None
    """For a table: which columns hold what."""
    categories: dict[str, list[str]] | None = None
    """For a table: a column's labels, in the order of their codes. Filled in, alphabetically, when a run starts."""
    decimal: Literal[".", ","] | None = None
    """For a table: the decimal mark, where its numbers do not show it."""
    max_step: PositiveCount | None = None
    """An offline algorithm's budget, in gradient steps."""
    fingerprint: str | None = None
    """A hash of the episodes, filled in when a run starts. Resuming on data with another one is refused."""
    normalize_obs: bool = True
    """Offline, standardise each feature by its mean and standard deviation in the data."""
    frame_op_len: PositiveCount | None = None
    """Offline, how many observations the network sees; by default the environment's number, or 1."""
    reward_shift: Number = 0.0
    """Added to every reward."""
    reward_scale: Positive | None = None
    """Multiplies every reward, after the shift. Unless set, a new offline run scales rewards that are far from 1."""
    action_clipping: tuple[Number, Number] | None = None
    """[min, max] for every Box action, in the environment's units."""
    img_pad: Count = 0
    """Shift training images at random by up to this many pixels, in place of `agent.net.img_pad`."""
    subsample: PositiveCount = 1
    """Learn from steps 0, n, 2n, ... of each episode, and its last. Each keeps its real next observation."""
    validation_split: Annotated[Number, Field(ge=0, lt=1)] | None = None
    """The share of the episodes held out to measure `val_loss`: by default 0.1 for behaviour cloning, else 0."""
    name_filter: str | None = None
    """Keep the files and runs whose path holds this text or matches this glob."""
    salvage: bool = False
    """Skip damaged episodes instead of stopping at them."""
    shapes: dict[str, list[PositiveCount]] = Field(default_factory=dict)
    """The shape of one step of each feature, for plain TFRecords."""
    convention: Literal["driver", "converter"] | None = None
    """Whether TF-Agents' LAST record is a boundary or a real step; detected unless set."""
    max_episode_steps: PositiveCount | None = None
    """The time limit of a D4RL file that has no timeouts."""
    max_episode_bytes: PositiveCount = 2**30
    """An episode that takes more memory than this counts as damage."""

    _in_memory: InMemory | None = PrivateAttr(None)  # what `path` stands for

    @model_validator(mode="wrap")
    @classmethod
    def _hold_data(cls, raw: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not (isinstance(raw, Mapping) and isinstance(data := held(raw.get("path")), InMemory)):
            return handler(raw)
        config = handler({**raw, "path": str(data)})
        config._in_memory = data
        return config

    @field_validator("categories", mode="before")
    @classmethod
    def _labels_as_text(cls, raw: object) -> object:
        return map_data(lambda label: label if label is None else str(label), raw)

    @field_validator("path", mode="before")
    @classmethod
    def _check_paths(cls, raw: object) -> object:
        if raw in ("", [], ()):
            raise ValueError("should name a file, folder, glob or URL, or a list of them")
        if isinstance(raw, list | tuple):
            return [cls._check_paths(path) for path in raw]
        return os.fspath(raw) if isinstance(raw, os.PathLike) else raw

    @field_validator("action_clipping")
    @classmethod
    def _check_bounds(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds is not None and bounds[0] >= bounds[1]:
            raise ValueError("should be [min, max] with min below max")
        return bounds

    @property
    def paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path

    @property
    def loader_options(self) -> dict[str, Any]:
        return self.model_dump(include=_LOADER_OPTIONS) | self.model_dump(include=_TABLE_OPTIONS, exclude_none=True)

    @property
    def is_in_memory(self) -> bool:
        return self._in_memory is not None

    def validation_share(self, bootstraps: bool) -> float:
        if self.validation_split is not None:
            return self.validation_split
        return 0.0 if bootstraps else _USUAL_VALIDATION_SPLIT

    def offline_keys(self) -> list[str]:
        """Return the keys that are set, and that only an offline algorithm has a use for."""
        return self.changed(_OFFLINE_KEYS)

    def changed(self, keys: tuple[str, ...]) -> list[str]:
        """Return those of `keys` whose value is not the default."""
        return [
            key
            for key in keys
            if getattr(self, key) != DatasetConfig.model_fields[key].get_default(call_default_factory=True)
        ]

    def is_there(self) -> bool:
        from lab.experience.uris import Uri

        return all(Uri.parse(path).matches() for path in self.paths)

    def names_a_file_of(self, dataset: Dataset) -> bool:
        from lab.experience.uris import Uri

        matches = [match for path in self.paths for match in Uri.parse(path).matches()]
        return any(file.is_within(match) for source in dataset.sources for file in source.files for match in matches)

    def has_a_copy_at(self, other: Self) -> bool:
        """Whether the other block's data, read with this one's keys, has this one's fingerprint."""
        with suppress(LabError):
            keys = {key: getattr(self, key) for key in _LOADER_OPTIONS | _TABLE_OPTIONS}
            return other.model_copy(update=keys)._load().fingerprint == self.fingerprint
        return False

    def open(self) -> Dataset:
        """Return the episodes, refusing them if they no longer have the block's fingerprint."""
        dataset = self._load()
        if self.fingerprint is not None and self.fingerprint != dataset.fingerprint:
            raise InputError(
                f"dataset.path: the data at {', '.join(self.paths)} has changed since the run began (its fingerprint "
                f"is {dataset.fingerprint[:12]}, and was {self.fingerprint[:12]}); restore it, or start a new run"
            )
        return dataset

    def absolute(self) -> Self:
        """Return the block with paths that hold from any folder."""
        from lab.experience.uris import Uri

        if self.is_in_memory:
            return self
        paths = [path if (uri := Uri.parse(path)).origin else uri.path for path in self.paths]
        return self.model_copy(update={"path": paths[0] if isinstance(self.path, str) else paths})

    def pinned(self, codes_are_fixed: bool = False, scales_rewards: bool = False) -> Self:
        """Return the block as a new run saves it: with absolute paths, and with what follows from the data now.

        Where an environment or a trained policy has fixed the codes of categories, their order cannot be guessed.
        """
        dataset = self._load(warn=True)  # once: the dry run and every session load it again
        if self.fingerprint not in (None, dataset.fingerprint):
            logger.warning("%s is not the data that dataset.fingerprint was taken of", ", ".join(self.paths))
        legend = dataset.legend
        if codes_are_fixed and legend.alphabetical:
            name = legend.alphabetical[0]
            raise InputError(
                f"dataset.categories: the column {name!r} holds text, and the environment has numbers. List its labels "
                f"in the environment's order, such as {{{name}: [{', '.join(legend.categories[name])}]}}"
            )
        found: dict[str, Any] = {"fingerprint": dataset.fingerprint, "categories": legend.categories or None}
        if scales_rewards and self.reward_scale is None:
            found["reward_scale"] = automatic_scale(dataset, self.reward_shift)
        return self.absolute().model_copy(update=found)

    def copied_to(self, folder: Path) -> Self:
        """Write data that is in memory as a dataset, and return the block that reads it there."""
        from lab.experience.formats.minari.storage import INFERRED_ACTIONS
        from lab.experience.saving import save

        dataset = self._load()
        save(dataset, folder, metadata={INFERRED_ACTIONS: not dataset.stores_action_space})
        return self.reading_copy(str(folder)).pinned()

    def reading_copy(self, path: str | list[str]) -> Self:
        """Return the block for such a copy, which is no table."""
        return self.model_validate(self.model_dump(exclude={"columns", "decimal", "fingerprint"}) | {"path": path})

    def _load(self, warn: bool = False) -> Dataset:
        from lab.experience.dataset import Dataset, load

        data = self._in_memory.data if self._in_memory else self.paths
        if isinstance(data, Dataset):
            unused = self.changed((*_LOADER_OPTIONS, "columns", "decimal"))
            for key in unused + ["categories"] * (self.categories not in (None, data.legend.categories)):
                raise InputError(f"dataset.{key} cannot apply to a Dataset, which is read already; give it to `load`")
            return data
        try:
            return load(data, warn=warn, **self.loader_options)
        except InputError as error:
            raise InputError(f"dataset.path: {error}") from None
