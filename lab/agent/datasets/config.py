"""The `dataset` block of a spec."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from lab.spec.config import Config, Count, Number, PositiveCount
from lab.util.errors import InputError

if TYPE_CHECKING:
    from lab.experience.dataset import Dataset

logger = logging.getLogger(__name__)

_USUAL_VALIDATION_SPLIT = 0.1
_OFFLINE_KEYS = ("max_step", "normalize_obs", "frame_op_len", "img_pad", "validation_split")
_LOADER_OPTIONS = {"name_filter", "salvage", "shapes", "convention", "max_episode_steps", "max_episode_bytes"}


class DatasetConfig(Config):
    """Recorded experience: what an offline algorithm learns from, or what an online one's replay starts with."""

    path: str | list[str]
    """A file, folder, glob or URL, or a list of them, in any format that the lab reads. Saved as absolute paths."""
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
        return self.model_dump(include=_LOADER_OPTIONS)

    def validation_share(self, bootstraps: bool) -> float:
        if self.validation_split is not None:
            return self.validation_split
        return 0.0 if bootstraps else _USUAL_VALIDATION_SPLIT

    def offline_keys(self) -> list[str]:
        """Return the keys that are set, and that only an offline algorithm has a use for."""
        return self.changed(_OFFLINE_KEYS)

    def changed(self, keys: tuple[str, ...]) -> list[str]:
        """Return those of `keys` whose value is not the default."""
        return [key for key in keys if getattr(self, key) != DatasetConfig.model_fields[key].default]

    def is_there(self) -> bool:
        from lab.experience.uris import Uri

        return all(Uri.parse(path).matches() for path in self.paths)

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

        paths = [path if (uri := Uri.parse(path)).origin else uri.path for path in self.paths]
        return self.model_copy(update={"path": paths[0] if isinstance(self.path, str) else paths})

    def pinned(self) -> Self:
        """Return the block as a new run saves it: with absolute paths, and the fingerprint of what is there now."""
        fingerprint = self._load().fingerprint
        if self.fingerprint not in (None, fingerprint):
            logger.warning("%s is not the data that dataset.fingerprint was taken of", ", ".join(self.paths))
        return self.absolute().model_copy(update={"fingerprint": fingerprint})

    def _load(self) -> Dataset:
        from lab.experience.dataset import load

        try:
            return load(self.paths, **self.loader_options)
        except InputError as error:
            raise InputError(f"dataset.path: {error}") from None
