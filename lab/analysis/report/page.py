"""Putting the page together and writing it."""

import base64
import hashlib
import logging
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from lab.analysis.charts.chart import COLOURS
from lab.analysis.comparison.api import FORMATS, Comparison, Folders
from lab.analysis.comparison.scales import Reference
from lab.analysis.comparison.scores import Scores
from lab.analysis.report.markup import Html, join, tag
from lab.analysis.report.sections.comparison import comparison_sections
from lab.analysis.report.sections.overview import describe, experiment_sections
from lab.results import layout
from lab.results.finding import read_experiments
from lab.results.folder import Experiment
from lab.util.errors import InputError
from lab.util.files import write
from lab.util.formatting import format_count
from lab.util.paths import output_path

log = logging.getLogger(__name__)

PAGES = ("", ".html", ".htm")


def write_report(
    folders: Folders,
    out: str | Path | None = None,
    *,
    by: str | Sequence[str] = (),
    reference: Reference | None = None,
) -> Path:
    """Write the report of one experiment, or a comparison of several, and return its path.

    A folder that holds experiments stands for all of them. Unless `out` is given, a report is report.html in its
    experiment's folder, and a comparison is comparison.html beside the first. An `out` that ends in .pdf, .svg or .png
    gets the figure of `lab.compare`, and one that ends in .csv, .tex or .md its table.
    """
    return write_reports(folders, [out], by, reference)[0]


def write_reports(
    folders: Folders, outs: Sequence[str | Path | None], by: str | Sequence[str], reference: Reference | None
) -> list[Path]:
    """`write_report` for each of `outs`. Bad input is refused before any is written."""
    paths = [None if out is None else output_path(out) for out in outs]
    exports = [path for path in paths if path and path.suffix.lower() not in PAGES and not path.is_dir()]
    for path in exports:
        if path.suffix.lower() not in FORMATS:
            raise InputError(f"a report is written as .html, {', '.join(FORMATS)}, and not as {path.suffix}")
    experiments = read_experiments(folders)
    scores = Scores(experiments, by, reference) if exports or len(experiments) > 1 else None
    if scores is None and (by or reference is not None):
        log.warning("--by and --reference mean nothing to the page of a single experiment")
    return [
        Comparison(scores).save(path) if scores and path in exports else _write_page(experiments, scores, path)
        for path in paths
    ]


def _write_page(experiments: list[Experiment], scores: Scores | None, out: Path | None) -> Path:
    first = experiments[0].prepath
    if scores and len(experiments) > 1:
        path = first.folder.resolve().parent / "comparison.html"
        page = _page("Comparison", format_count(len(experiments), "experiment"), comparison_sections(scores))
    else:
        path = first.folder / layout.REPORT
        page = _page(first.name, describe(experiments[0]), experiment_sections(experiments[0]))
    if out is not None:
        path = out / path.name if out.is_dir() else out
    write(path, page.encode(errors="replace"))
    return path


def _page(title: str, subtitle: str, sections: Html) -> str:
    assets = resources.files("lab.analysis.report")
    style, script = ((assets / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    style += "".join(f".c{index} {{ --series: {colour}; }}\n" for index, colour in enumerate(COLOURS))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # The browser itself then refuses the network, and any script but ours.
    policy = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; "
    policy += f"script-src 'sha256-{digest}'"
    head = join(
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", title),
        tag("style", Html(style)),
    )
    body = join(tag("main", tag("header", tag("h1", title), tag("p", subtitle)), sections), tag("script", Html(script)))
    return "<!doctype html>\n" + tag("html", tag("head", head), tag("body", body), lang="en") + "\n"
