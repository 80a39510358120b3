"""Putting the page together and writing it."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from lab.analysis.charts import COLOURS
from lab.analysis.report.comparison import comparison_sections
from lab.analysis.report.markup import Html, join, plural, tag
from lab.analysis.report.overview import describe, experiment_sections
from lab.results import layout
from lab.results.finding import find_experiments
from lab.results.folder import Experiment
from lab.util.errors import InputError
from lab.util.files import write


def write_report(folders: str | Path | Sequence[str | Path], out: str | Path | None = None) -> Path:
    """Write the report of one experiment, or a comparison of several, and return its path.

    A folder that holds experiments stands for all of them. Unless `out` is given, a report is report.html in its
    experiment's folder, and a comparison is comparison.html beside the first.
    """
    out = None if out is None else Path(out).expanduser()
    if out and out.suffix.lower() not in ("", ".html", ".htm") and not out.is_dir():
        raise InputError(f"a report is written as HTML, not as {out.suffix}; name it {out.with_suffix('.html')}")
    given = [folders] if isinstance(folders, str | Path) else folders
    experiments = [Experiment.read(folder) for folder in _experiment_folders(given)]
    first = experiments[0].prepath
    if len(experiments) == 1:
        path = first.folder / layout.REPORT
        page = _page(first.name, describe(experiments[0]), experiment_sections(experiments[0]))
    else:
        path = first.folder.resolve().parent / "comparison.html"
        page = _page("Comparison", plural(len(experiments), "experiment"), comparison_sections(experiments))
    if out is not None:
        path = out / path.name if out.is_dir() else out
    write(path, page.encode(errors="replace"))
    return path


def _experiment_folders(given: Sequence[str | Path]) -> list[Path]:
    if not given:
        raise InputError("a report needs at least one experiment's folder")
    unique: dict[Path, Path] = {}
    for root in (Path(each).expanduser() for each in given):
        if not (found := find_experiments(root)):
            raise InputError(f"{root} holds no experiment; give a folder such as data/NAME_YYYY_MM_DD_HHMMSS")
        unique |= {folder.resolve(): folder for folder in found}
    return list(unique.values())


def _page(title: str, subtitle: str, sections: Html) -> str:
    assets = resources.files("lab.analysis.report")
    style, script = ((assets / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    style += "".join(f".c{index} {{ --series: {colour}; }}\n" for index, colour in enumerate(COLOURS))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # The browser itself then refuses the network, and any script but ours.
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = join(
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", title),
        tag("style", Html(style)),
    )
    body = join(tag("main", tag("header", tag("h1", title), tag("p", subtitle)), sections), tag("script", Html(script)))
    return "<!doctype html>\n" + tag("html", tag("head", head), tag("body", body), lang="en") + "\n"
