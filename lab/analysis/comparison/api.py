"""`lab.compare`: experiments' folders in, a paper's figures and tables out."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lab.analysis.comparison import text
from lab.analysis.comparison.scales import Reference
from lab.analysis.comparison.scores import MAX_SHOWN, Improvement, Score, Scores
from lab.results.finding import read_experiments
from lab.results.tables import write_table
from lab.util import files
from lab.util.errors import InputError
from lab.util.formatting import notebook_table
from lab.util.paths import user_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

log = logging.getLogger(__name__)

Folders = str | Path | Sequence[str | Path]
# Without their dates, the same runs give the same file.
FIGURES = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}, ".png": {}}
FORMATS = (*FIGURES, ".csv", ".tex", ".md")


class Comparison:
    """Methods on environments, with the sessions of each pooled. `notices` says what was left out or counted once."""

    def __init__(self, scores: Scores) -> None:
        self._scores = scores
        self.notices = scores.notices

    def table(self) -> "DataFrame":
        """Return a row for each method and environment, and one with the env `all` for each method's aggregate."""
        from pandas import DataFrame

        return DataFrame(self._scores.rows, columns=Score._fields)

    def improvement(self) -> "DataFrame":
        """Return the probabilities of improvement: of each pair, or among over four methods, of the best over each."""
        from pandas import DataFrame

        return DataFrame(self._scores.improvements, columns=Improvement._fields)

    def figure(self, *, curves: bool = True, aggregate: bool = True) -> "Figure":
        """Draw each environment's `curves`, and the four panels on the `aggregate`."""
        from matplotlib import rc_context

        from lab.analysis.comparison.figure import STYLE, draw

        if len(self._scores.by_method) > MAX_SHOWN:
            log.warning("the figure shows the best %d of %d methods", MAX_SHOWN, len(self._scores.by_method))
        with rc_context(STYLE):
            return draw(self._scores, curves, aggregate)

    def save(self, path: str | Path) -> Path:
        """Write the figure (.pdf, .svg, .png) or the table (.csv, .tex, .md), and return the file's path."""
        path = user_path(path)
        extension = path.suffix.lower()
        if extension not in FORMATS:
            raise InputError(f"{path}: a comparison is saved as {', '.join(FORMATS)}")
        if extension == ".csv":
            write_table(path, Score._fields, (row._asdict() for row in self._scores.rows))
        elif extension in FIGURES:
            from matplotlib import rc_context

            from lab.analysis.comparison.figure import STYLE

            with rc_context(STYLE), files.atomic_path(path) as temporary:
                self.figure().savefig(temporary, metadata=FIGURES[extension])
        else:
            files.write(path, (text.latex if extension == ".tex" else text.markdown)(self._scores))
        return path

    def _repr_html_(self) -> str:
        return notebook_table([row._asdict() for row in self._scores.rows])


def compare(folders: Folders, *, by: str | Sequence[str] = (), reference: Reference | None = None) -> Comparison:
    """Pool the experiments in or under `folders` by method and environment.

    Methods are labelled by the dotted keys `by`, or else by their variants, or by the keys in which they differ.
    `reference` maps each environment to the two scores that count as 0 and 1, or is a file that does.
    """
    return Comparison(Scores(read_experiments(folders), by, reference))
