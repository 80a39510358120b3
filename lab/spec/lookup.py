"""Finding a spec file: on disk first, then among the shipped specs."""

from pathlib import Path

from lab.spec.names import nearest_name
from lab.util.errors import InputError

EXTENSIONS = (".json", ".yaml", ".yml")
_SLM_LAB_FOLDER = Path("slm_lab/spec")


def shipped_folder() -> Path:
    """`lab/shipped_specs` in an installed wheel, `specs` in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "shipped_specs" if (package / "shipped_specs").is_dir() else package.parent / "specs"


def shipped_specs() -> list[Path]:
    return sorted(file for file in shipped_folder().rglob("[!.]*") if file.suffix in EXTENSIONS)


def find_spec_file(given: str | Path) -> Path:
    """The file that SPEC means. A shipped spec may be named by any end of its path, with or without the extension."""
    path = Path(given).expanduser() if str(given).startswith("~/") else Path(given)
    relative = path.relative_to(_SLM_LAB_FOLDER) if path.is_relative_to(_SLM_LAB_FOLDER) else path
    try:
        for candidate in (path, _SLM_LAB_FOLDER / relative, relative):
            if candidate.exists() and not candidate.is_dir():
                return candidate
    except (OSError, ValueError) as error:
        raise InputError(f"{given}: cannot be read ({error})") from None
    if shipped := _find_shipped(relative):
        return shipped
    if path.is_dir():
        raise InputError(f"{given} is a folder, not a spec file")
    neighbours = [str(file) for extension in EXTENSIONS for file in path.parent.glob(f"[!.]*{extension}")]
    by_name = {file.name: file.name for file in shipped_specs()} | {Path(file).name: file for file in neighbours}
    nearest = nearest_name(path.name, by_name)
    hint = f"; did you mean {by_name[nearest]}?" if nearest else ""
    raise InputError(f"{given}: no such file, on disk or among the shipped specs{hint}")


def _find_shipped(path: Path) -> Path | None:
    wanted = "/" + path.as_posix().casefold()
    files = {f"/specs/{file.relative_to(shipped_folder()).as_posix()}".casefold(): file for file in shipped_specs()}
    matches = [name for name in files if name.endswith(wanted) or name.rpartition(".")[0].endswith(wanted)]
    if f"/specs{wanted}" in matches:
        return files[f"/specs{wanted}"]
    if len(matches) > 1:
        raise InputError(f"{path} fits several shipped specs: {', '.join(name[1:] for name in matches)}")
    return files[matches[0]] if matches else None
