"""Finding a spec file: on disk first, then among the shipped specs."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from lab.spec.names import find_name, nearest_name
from lab.spec.parsing import parse_file
from lab.util.errors import InputError
from lab.util.paths import user_path

EXTENSIONS = (".json", ".yaml", ".yml")
_SLM_LAB_FOLDER = Path("slm_lab/spec")


def shipped_folder() -> Path:
    """`lab/shipped_specs` in an installed wheel, `specs` in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "shipped_specs" if (package / "shipped_specs").is_dir() else package.parent / "specs"


def shipped_specs() -> list[Path]:
    return sorted(file for file in shipped_folder().rglob("[!.]*") if file.suffix in EXTENSIONS)


def shipped_names() -> dict[str, tuple[Path, dict[str, Any]]]:
    """Each shipped spec's file and content, by the spec's own name."""
    return _by_name(tuple(shipped_specs()))


@cache
def _by_name(files: tuple[Path, ...]) -> dict[str, tuple[Path, dict[str, Any]]]:
    found: dict[str, tuple[Path, dict[str, Any]]] = {}
    for file in files:
        document = parse_file(file)
        specs = {document.get("name", file.stem): document} if "agent" in document else document
        found |= {name: (file, spec) for name, spec in specs.items() if not name.startswith(("_", "$"))}
    return found


def name_within(file: Path, given: str | Path) -> str | None:
    """The spec that SPEC chooses in its file, if SPEC is a shipped spec's own name."""
    return (
        find_name(str(given), shipped_names())
        if file.is_relative_to(shipped_folder()) and file != Path(given)
        else None
    )


def find_spec_file(given: str | Path, folder: Path = Path()) -> Path:
    """The file that SPEC means, seen from `folder`.

    A shipped spec goes by its own name or any end of its path; an extension may go.
    """
    path = user_path(given)
    relative = path.relative_to(_SLM_LAB_FOLDER) if path.is_relative_to(_SLM_LAB_FOLDER) else path
    path = folder / path
    try:
        for candidate in (path, folder / _SLM_LAB_FOLDER / relative, folder / relative):
            if candidate.exists() and not candidate.is_dir():
                return candidate
    except (OSError, ValueError) as error:
        raise InputError(f"{given}: cannot be read ({error})") from None
    if shipped := _find_shipped(relative, path):
        return shipped
    if name := find_name(str(given), shipped_names()):
        return shipped_names()[name][0]
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a spec file; a run's folder follows its mode, as in eval@{path}")
    if re.search(r"-v\d+$", path.name):
        raise InputError(
            f"{given}: no such file. If it is an environment, name it in a spec as env.name; "
            f"`list specs --where env={given}` shows the shipped specs for it"
        )
    neighbours = [str(file) for extension in EXTENSIONS for file in path.parent.glob(f"[!.]*{extension}")]
    by_name = {file.name: file.name for file in shipped_specs()} | {Path(file).name: file for file in neighbours}
    by_name = {name: name for name in shipped_names()} | by_name
    nearest = nearest_name(path.name, by_name)
    hint = f"; did you mean {by_name[nearest]}?" if nearest else ""
    raise InputError(f"{given if folder == Path() else path}: no such file, on disk or among the shipped specs{hint}")


def _find_shipped(path: Path, on_disk: Path) -> Path | None:
    wanted = "/" + path.as_posix().casefold()
    files = {f"/specs/{file.relative_to(shipped_folder()).as_posix()}".casefold(): file for file in shipped_specs()}
    matches = [name for name in files if name.endswith(wanted) or name.rpartition(".")[0].endswith(wanted)]
    if f"/specs{wanted}" in matches:
        return files[f"/specs{wanted}"]
    if len(matches) > 1:
        own = [f"{on_disk}{extension}" for extension in EXTENSIONS if Path(f"{on_disk}{extension}").is_file()]
        hint = f"; did you mean {own[0]}?" if own else ""
        raise InputError(f"{path} fits several shipped specs: {', '.join(name[1:] for name in matches)}{hint}")
    return files[matches[0]] if matches else None
