"""The specs in an experiment's folder: resolved, runnable again, and saying how they came about."""

from __future__ import annotations

import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lab.util import files
from lab.util.errors import DamagedFileError, InputError
from lab.util.paths import FOLDER_FORMAT, SPEC_SUFFIX, Prepath

if TYPE_CHECKING:
    from lab.experiment.schema import Spec

PACKAGES = ("rl-spec-lab", "torch", "numpy", "numba", "scipy", "gymnasium", "ale-py", "mujoco", "box2d", "optuna")


class SavedSpec(NamedTuple):
    """Not yet validated, since validating imports whatever algorithm it names."""

    path: Path
    data: dict[str, Any]
    provenance: dict[str, Any]


def write_spec(path: Path, spec: Spec, provenance: dict[str, Any]) -> None:
    files.write(path, spec.to_dict() | {"provenance": {**provenance, "format": FOLDER_FORMAT}})


def read_saved_spec(prepath: Prepath) -> SavedSpec:
    path = prepath.file(SPEC_SUFFIX)
    if not path.is_file():
        raise InputError(f"{prepath} is not a saved run: there is no {path}")
    data = files.read(path)
    if not isinstance(data, dict):
        raise DamagedFileError(f"{path} does not hold a spec")
    provenance = data.pop("provenance", None)
    if not isinstance(provenance, dict):
        raise InputError(f"{path} was not saved by this lab, so there is no run to open; it can be given as a SPEC")
    files.require_known_format(provenance.get("format"), FOLDER_FORMAT, path)
    return SavedSpec(path, data, provenance)


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
