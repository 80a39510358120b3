"""Spec-driven deep reinforcement learning.

result = lab.train("demo")
action = lab.load_policy(result.folder).act(observation)
"""

from lab.util.exports import lazy_exports

TYPE_CHECKING = False  # not from `typing`: under `python -m lab`, the current folder could still supply that
if TYPE_CHECKING:
    from lab import experience
    from lab.analysis.comparison.api import compare
    from lab.analysis.dataframe import load_results
    from lab.analysis.report import write_report
    from lab.experiment.api import (
        check,
        enjoy,
        estimate,
        evaluate,
        export,
        fork,
        load_policy,
        load_spec,
        make_env,
        record,
        search,
        train,
    )
    from lab.experiment.jobs import run
    from lab.experiment.listing import listing
    from lab.experiment.modes.importing import import_model
    from lab.util.errors import InputError, LabError

# Imported on first use, so that `import lab` costs nothing and datasets need no torch.
__getattr__, __dir__ = lazy_exports(__name__, __file__)
