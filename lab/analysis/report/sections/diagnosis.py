"""The report's sections on how a trial went wrong or right: its findings, its actions and its video."""

import base64
from collections import Counter

from lab.analysis.report.markup import Html, section, tag
from lab.analysis.report.sections import glossary
from lab.results import layout
from lab.results.folder import Trial
from lab.results.session_result import findings_by_code
from lab.util.formatting import format_bytes

CHARTED_SLOTS = 12
VIDEO_BYTES = 20_000_000


def findings(trial: Trial, of: str) -> Html | None:
    results = [session.result for session in trial.sessions]
    entries = [tag("li", message, tag("small", label)) for label, message in findings_by_code(results)]
    return tag("section", tag("h2", f"Findings{of}"), tag("ul", entries), class_="findings") if entries else None


def actions(trial: Trial, of: str) -> Html | None:
    """Of one session, since each puts a Box's values into ranges of its own."""
    tallied = [session for session in trial.counted if session.result.actions]
    if not tallied:
        return None
    session = max(tallied, key=lambda session: session.result.score)
    slots = list(session.result.actions.items())[:CHARTED_SLOTS]
    which = f" This is session {session.prepath.session}, which scored highest." if len(tallied) > 1 else ""
    bars = [tag("figure", tag("figcaption", name), _bars(Counter(counts))) for name, counts in slots]
    return section(f"Actions{of}", glossary.ACTIONS + which, tag("div", bars, class_="charts"))


def _bars(counts: Counter[str]) -> Html:
    rows = [
        [tag("span", value), tag("i", style=f"width: {share:.1%}"), tag("span", f"{share:.1%}")]
        for value, count in counts.items()
        for share in [count / (counts.total() or 1)]
    ]
    return tag("div", rows, class_="bars")


def video(trial: Trial, of: str) -> Html | None:
    """Embed the newest that `enjoy` wrote. A link must not pull a file from elsewhere into a page that is passed on."""
    paths = [layout.video(session.prepath, policy) for session in trial.sessions for policy in ("best", "latest")]
    if not (
        found := [path for path in paths if path.is_file() and not (path.is_symlink() or path.parent.is_symlink())]
    ):
        return None
    path = max(found, key=lambda path: path.stat().st_mtime_ns)
    name = path.relative_to(trial.prepath.folder).as_posix()
    if (size := path.stat().st_size) > VIDEO_BYTES:
        return section(f"Video{of}", f"{name} is too large to put in this page ({format_bytes(size)}).")
    source = f"data:video/mp4;base64,{base64.b64encode(path.read_bytes()).decode()}"
    player = tag("video", src=source, controls="", loop="", muted="")
    return section(f"Video{of}", "The policy at play.", tag("figure", tag("figcaption", name), player))
