"""What the user asked for: a spec with its settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lab.results.finding import find_run
from lab.spec.overrides import parse_settings
from lab.spec.reading import RawSpec, read_spec, read_specs
from lab.spec.trust import Trust, import_paths, untrusted
from lab.util.errors import InputError
from lab.util.paths import Prepath


@dataclass(frozen=True)
class Request:
    """A SPEC, if one was given, and the settings that apply to it or else to the saved spec."""

    source: str | Path | Mapping[str, Any] | None = None
    name: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    trust_all: bool = False
    raw: RawSpec | None = None  # `source`, once read
    folder: Path | None = None  # the one that `--run-id` gives it
    comparison: dict[str, Any] | None = None  # what it shares with the spec's other combinations

    @classmethod
    def of(cls, spec: Any, settings: Sequence[str] | Mapping[str, Any] = (), trust: bool = False) -> Request:
        """Read a spec as Python callers give it: a path, a dict, a loaded spec or None."""
        source, values = as_source(spec), parse_settings(settings)
        return cls(source, None, values, trust, None if source is None else read_spec(source, None, values))

    def find_run(self, run: str | Path, data_dir: str | Path) -> Prepath:
        """Return what RUN names. The SPEC tells whose `latest` is meant, and RUN may lie beside its file."""
        spec_file = Path(self.source) if isinstance(self.source, str | Path) else None
        return find_run(run, data_dir, self.raw.name if self.raw else None, spec_file)

    def over(self, earlier: Mapping[str, Any]) -> RawSpec:
        """Read the SPEC again, with `earlier` settings beneath this request's own."""
        assert self.source is not None and self.raw is not None
        if earlier.keys() <= self.settings.keys():
            return self.raw
        variants = read_specs(self.source, self.name, {**earlier, **self.settings})
        return next((raw for raw in variants if raw.name == self.raw.name), variants[0])

    def under(self, earlier: Mapping[str, Any], source: Path) -> Request:
        """Return it with the `earlier` settings, which the saved spec `source` holds, beneath its own."""
        self.require_trust(earlier, source)
        return replace(self, settings={**earlier, **self.settings}, raw=self.over(earlier))

    @property
    def labels(self) -> dict[str, Any]:
        """What a report needs to know of its variant."""
        if self.raw is None or self.raw.variant is None:
            return {}
        return {"variant": self.raw.variant, "variant_keys": list(self.raw.variant_keys)}

    @property
    def overrides(self) -> dict[str, Any]:
        """The settings that are dotted paths, and not the values of placeholders."""
        return {path: value for path, value in self.settings.items() if "." in path or self.source is None}

    @property
    def trust(self) -> Trust:
        """All code with `--trust`, and else what the user has named."""
        return self.trust_all or set(import_paths([self.settings, self.raw and self.raw.data]))

    def require_trust(self, data: Any, source: Path | str) -> None:
        if unknown := untrusted(data, self.trust):
            raise InputError(
                f"{source} names code to import: {', '.join(unknown)}. If you trust it, add --trust "
                "(trust=True in Python), or give a SPEC that names it too"
            )


def as_source(spec: Any) -> str | Path | Mapping[str, Any] | None:
    if hasattr(spec, "as_written"):
        return spec.as_written()
    source = spec.to_dict() if hasattr(spec, "to_dict") else spec
    if not isinstance(source, str | Path | Mapping | None):
        raise InputError(f"a spec is a path, a dict or the result of load_spec (found {spec!r})")
    return source
