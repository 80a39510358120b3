"""The specs in an experiment's folder: resolved, runnable again, and saying how they came about."""

import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, ValidationError

from lab.results import layout
from lab.results.documents import FORMAT, read_object
from lab.util import files
from lab.util.errors import DamagedFileError, InputError
from lab.util.paths import Prepath
from lab.util.timestamps import parse_timestamp

PACKAGES = ("rl-spec-lab", "torch", "numpy", "numba", "gymnasium", "ale-py", "mujoco", "box2d", "optuna")


class SavedSpec(NamedTuple):
    """Not yet validated, since validating imports whatever algorithm it names."""

    path: Path
    data: dict[str, Any]
    provenance: dict[str, Any]


class _Provenance(BaseModel, strict=True):
    """The types that resuming, forking, listing and comparing count on. Any key may be absent."""

    mode: str = ""
    started: Annotated[str, AfterValidator(parse_timestamp)] = ""
    settings: dict[str, Any] = {}
    versions: dict[str, Any] = {}
    code: dict[str, Any] = {}
    first_budget: int | None = None
    parent: str = ""
    earlier: str = ""
    auto: list[str] = []
    comparison: dict[str, Any] = {}
    variant: str = ""
    variant_keys: list[str] = []


def write_spec(path: Path, data: dict[str, Any], provenance: dict[str, Any]) -> None:
    files.write(path, data | {"provenance": {**provenance, "format": FORMAT}})


def read_spec_object(path: Path) -> dict[str, Any]:
    """Return the file's contents, with any provenance still in them."""
    data = read_object(path)
    provenance = data.get("provenance")
    try:
        if isinstance(provenance, dict) and provenance.get("format") == FORMAT:  # a later one has its own types
            _Provenance.model_validate(provenance)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        found = f"provenance.{key} cannot be {data['provenance'][key]!r}"
        raise DamagedFileError(f"{path}: {found}; restore it from another of the run's saved specs") from None
    return data


def read_saved_spec(prepath: Prepath) -> SavedSpec:
    path = layout.spec(prepath)
    if not path.is_file():
        raise InputError(f"{prepath} is not a saved run: there is no {path}")
    data = read_spec_object(path)
    provenance = data.pop("provenance", None)
    if not isinstance(provenance, dict):
        raise InputError(f"{path} was not saved by this lab, so there is no run to open; it can be given as a SPEC")
    files.require_known_format(provenance.get("format"), FORMAT, path)
    return SavedSpec(path, data, provenance)


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
