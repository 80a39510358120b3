"""An entry of `meta.trackers`."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from pydantic import Field, field_validator, model_validator

from lab.spec.config import Config, Importable, Positive
from lab.spec.names import find_name, suggest
from lab.util.errors import InputError
from lab.util.imports import import_object, import_path, importable_elsewhere, require_extra

BUILT_IN = {  # by the name of the package, which is also that of the extra
    "tensorboard": "lab.analysis.trackers.tensorboard:TensorBoard",
    "wandb": "lab.analysis.trackers.wandb:WeightsAndBiases",
    "mlflow": "lab.analysis.trackers.mlflow:MLflow",
}


class TrackerConfig(Config):
    """A tracker. Its name alone may stand for this block, and its settings may stand beside `name`."""

    name: Importable
    """`tensorboard`, `wandb`, `mlflow` or `module:Class`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Its settings."""
    timeout: Positive = 30.0
    """Seconds that a session which has ended waits for it."""

    @model_validator(mode="before")
    @classmethod
    def _accept_short_forms(cls, raw: Any) -> Any:
        if not isinstance(raw, Mapping):
            return {"name": raw}
        if len(raw) == 1 and "name" not in raw:  # {wandb: {project: ...}}
            ((name, settings),) = raw.items()
            if isinstance(settings, Mapping | None):
                return {"name": name, "kwargs": dict(settings or {})}
        own = {key: value for key, value in raw.items() if key in cls.model_fields}
        if isinstance(kwargs := raw.get("kwargs", {}), Mapping):
            own["kwargs"] = {**kwargs, **{key: value for key, value in raw.items() if key not in own}}
        return own

    @field_validator("name", mode="wrap")
    @classmethod
    def _accept_built_in(cls, name: Any, handler: Any) -> Any:
        if not isinstance(name, str) or ":" in name:
            return handler(name)
        if (known := find_name(name, BUILT_IN)) is None:
            raise ValueError(f"unknown tracker {name!r}; {suggest(name, BUILT_IN)}")
        return known

    @property
    def label(self) -> str:
        return self.name if isinstance(self.name, str) else import_path(self.name)

    @property
    def destination(self) -> str:
        """A digest of the name and the settings, since other settings may lead to another place."""
        return hashlib.sha256(json.dumps([self.label, self.kwargs], sort_keys=True).encode()).hexdigest()[:8]

    @property
    def in_subprocess(self) -> bool:
        """TensorBoard needs no process of its own, as it only appends to a file."""
        return self.label != "tensorboard" and importable_elsewhere(BUILT_IN.get(self.label, self.label))

    def load(self) -> Any:
        """Return the class, having checked that it is a tracker and takes these settings. No client is imported."""
        label = self.label
        if label in BUILT_IN and not find_spec(label):
            require_extra(label, label)
        kind = import_object(BUILT_IN.get(label, self.name))
        if not all(callable(getattr(kind, method, None)) for method in ("log", "finish")):
            raise InputError(f"{label} should be a class with log(table, step, values) and finish(result)")
        try:
            inspect.signature(kind).bind(None, **self.kwargs)
        except TypeError as error:
            given = ", ".join(("run", *self.kwargs))
            raise InputError(f"{label} cannot be made from ({given}): {error}") from None
        return kind
