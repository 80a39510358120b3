"""Job files: {spec file: {spec name: mode}}, run one after another."""

from pathlib import Path
from typing import Any

from lab.spec.lookup import EXTENSIONS, find_spec_file
from lab.spec.parsing import Repeat, parse_file, refuse_repeats
from lab.spec.validation import fault_list
from lab.util.errors import InputError
from lab.util.mode import MODES


def is_job_list(data: Any) -> bool:
    """Whether a file's keys name spec files, and not specs or their blocks."""
    if not (isinstance(data, dict) and data):
        return False
    return all(key.lower().endswith(EXTENSIONS) for key in data) or all(
        isinstance(entry, dict) and entry and all(map(_is_mode, entry.values())) for entry in data.values()
    )


def _is_mode(value: Any) -> bool:
    return isinstance(value, str) and value.partition("@")[0] in MODES


def read_jobs(given: str | Path) -> list[tuple[Path, str, str]] | None:
    """Each job's spec file, spec name and mode; None if this is no job file. The spec files may also lie beside it."""
    path = find_spec_file(given)
    repeats: list[Repeat] = []
    data = parse_file(path, repeats)
    if not is_job_list(data):
        return None
    refuse_repeats(str(path), repeats)  # or a job would be skipped
    jobs, faults = [], []
    for file, entry in data.items():
        if not (isinstance(entry, dict) and all(isinstance(mode, str) for mode in entry.values())):
            faults.append(f"{file}: should map spec names to modes (found {entry!r})")
            continue
        beside = path.parent / file
        try:
            found = find_spec_file(beside if beside.is_file() and not Path(file).is_file() else file)
            jobs += [(found, name, mode) for name, mode in entry.items()]
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise fault_list(str(path), faults)
    return jobs
