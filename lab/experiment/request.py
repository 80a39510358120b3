"""What the user asked for: a spec with its settings, and the options of a run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lab.experiment.trust import Trust, import_paths
from lab.spec.overrides import parse_settings
from lab.spec.reading import RawSpec, read_spec, read_specs
from lab.util.errors import InputError

if TYPE_CHECKING:
    from lab.experiment.schema import Spec
    from lab.experiment.session.plan import Progress

Callback = Callable[[dict[str, Any]], bool | None]
DEFAULT_EPISODES = {"eval": 10, "enjoy": 3, "record": 10}


@dataclass(frozen=True)
class Options:
    """How work is carried out. None of this changes a result."""

    data_dir: str | Path = "data"
    workers: int | None = None
    callbacks: Sequence[Callback] = ()
    progress: Callable[[Progress], None] | None = None
    render: bool = False
    cuda_offset: int = 0
    ray_address: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            require_positive("workers", self.workers)
        if not (isinstance(self.callbacks, Sequence) and all(map(callable, self.callbacks))):
            raise InputError(f"callbacks should be a list of functions (found {self.callbacks!r})")

    def executor(self, spec: Spec) -> str:
        return "ray" if self.ray_address else spec.meta.executor


def require_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise InputError(f"{name} should be a whole number, at least 1 (found {value!r})")


@dataclass(frozen=True)
class Request:
    """A SPEC, if one was given, and the settings that apply to it or else to the saved spec."""

    source: str | Path | Mapping[str, Any] | None = None
    name: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    trust_all: bool = False
    raw: RawSpec | None = None  # `source`, once read

    @classmethod
    def of(cls, spec: Any, settings: Sequence[str] | Mapping[str, Any] = (), trust: bool = False) -> Request:
        """Read a spec as Python callers give it: a path, a dict, a loaded spec or None."""
        values = parse_settings(settings)
        if spec is None:
            return cls(settings=values, trust_all=trust)
        source = spec.to_dict() if hasattr(spec, "to_dict") else spec
        if not isinstance(source, str | Path | Mapping):
            raise InputError(f"a spec is a path, a dict or the result of load_spec (found {spec!r})")
        return cls(source, None, values, trust, read_spec(source, None, values))

    def each_variant(self) -> list[Request]:
        """Read the SPEC: one request, or one for each combination of its `spec_params`."""
        if self.source is None:
            return [self]
        return [replace(self, raw=raw) for raw in read_specs(self.source, self.name, self.settings)]

    def over(self, earlier: Mapping[str, Any]) -> RawSpec:
        """Read the SPEC again, with `earlier` settings beneath this request's own."""
        assert self.source is not None and self.raw is not None
        if earlier.keys() <= self.settings.keys():
            return self.raw
        variants = read_specs(self.source, self.name, {**earlier, **self.settings})
        return next((raw for raw in variants if raw.name == self.raw.name), variants[0])

    @property
    def overrides(self) -> dict[str, Any]:
        """The settings that are dotted paths, and not the values of placeholders."""
        return {path: value for path, value in self.settings.items() if "." in path or self.source is None}

    @property
    def trust(self) -> Trust:
        return Trust(self.trust_all, frozenset(import_paths([self.settings, self.raw and self.raw.data])))
