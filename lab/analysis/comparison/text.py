"""A comparison's scores as a LaTeX or Markdown table. Labels are escaped, so that they stay text."""

import math
import re
import unicodedata
from collections.abc import Callable

from lab.analysis.comparison.scores import ALL, Score, Scores

MAX_COLUMNS = 5
_LATEX = {char: "\\" + char for char in "#$%&_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"},
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"  # pdfLaTeX has these only as mathematics


def one_line(label: str) -> str:
    return "".join(char if char.isprintable() else " " for char in label)


def latex(scores: Scores) -> str:
    head, *body = _grid(
        scores, _as_latex, lambda centre, bounds: f"${centre}$" + (bounds and rf" {{\scriptsize ${bounds}$}}")
    )
    lines = [
        *(f"% {one_line(note)}" for note in [r"Needs \usepackage{booktabs}.", *_notes(scores)]),
        rf"\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}",
        r"\toprule",
        " & ".join(head) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in body),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def markdown(scores: Scores) -> str:
    head, *body = _grid(scores, _as_markdown, lambda centre, bounds: f"{centre} {bounds}".strip())
    rows = [head, ["---", *["--:"] * (len(head) - 1)], *body]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([table, *map(_as_markdown, _notes(scores))]) + "\n"


def _notes(scores: Scores) -> list[str]:
    counts = sorted({len(each.scores) for each in scores.pools})
    sessions = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    sessions += " session" if counts == [1] else " sessions"
    method = f"Interquartile means of final returns over {sessions}, with 95% stratified bootstrap intervals."
    aggregate = f"The aggregate is of normalised scores. {scores.rule}"
    return [f"{method} {aggregate}", *(f"Note: {notice}." for notice in scores.notices)]


def _grid(scores: Scores, escape: Callable[[str], str], join: Callable[[str, str], str]) -> list[list[str]]:
    """Methods down and environments across, unless that would be the wider way of a wide table."""
    cells = {(row.method, row.env): join(*_figures(row)) for row in scores.rows if not math.isnan(row.score)}
    envs = [*scores.by_env, ALL]
    rows = [["Method", *map(escape, scores.by_env), "Aggregate"]]
    rows += [[escape(method), *(cells.get((method, env), "--") for env in envs)] for method in scores.by_method]
    if len(envs) > max(MAX_COLUMNS, len(scores.by_method)):
        rows[0][0] = "Environment"
        return [list(column) for column in zip(*rows, strict=True)]
    return rows


def _figures(row: Score) -> tuple[str, str]:
    """Three significant digits of the largest, and as many decimals in the others."""
    values = [value for value in (row.score, row.low, row.high) if not math.isnan(value)]
    decimals = 2 if row.env == ALL else max(0, 2 - math.floor(math.log10(max(map(abs, values)) or 1)))
    centre, *bounds = (f"{value:z.{decimals}f}" for value in values)
    return centre, f"[{', '.join(bounds)}]" if bounds else ""


def _as_latex(label: str) -> str:
    return "".join(_as_greek(char) if char in _GREEK else _LATEX.get(char, char) for char in one_line(label))


def _as_greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name if letter.islower() else name.title()}$"


def _as_markdown(label: str) -> str:
    label = re.sub(r"([\\`*\[\]|$~#!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", one_line(label))
    return label.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
