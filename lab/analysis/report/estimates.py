"""The report's section on returns that were estimated from logged episodes."""

from pathlib import PurePath

from lab.analysis.report.markup import Html, join, number, section, table, tag
from lab.results.estimates import Estimate

HEADINGS = ("Session", "Policy", "Run's length", "Data", "Episodes", "Gamma", "Estimate", "95% interval", "Logged")
REMARK = (
    "The policy's discounted return by fitted Q evaluation, beside that of the logged episodes. The interval covers "
    "the luck of those episodes and of the fit, but not actions that the data never tried."
)


def estimates_section(estimates: list[Estimate]) -> Html | None:
    if not estimates:
        return None
    warnings = dict.fromkeys(f"{each.session}: {warning}." for each in estimates for warning in each.warnings)
    notices = [tag("p", warning, class_="notice") for warning in warnings]
    return section("Estimated return", REMARK, join(table(HEADINGS, map(_row, estimates)), *notices))


def _row(found: Estimate) -> tuple[object, ...]:
    data = ", ".join(PurePath(path).name for path in found.data)
    episodes = f"{found.episodes:,} {'held out' if found.held_out else 'not held out'}"
    returns = found.estimate, f"{number(found.low)} to {number(found.high)}", found.logged
    return found.session, found.checkpoint, found.frames, data, episodes, f"{found.gamma:g}", *returns
