"""Many experiments as one dataframe."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from lab.analysis.metrics import SESSION_SCALARS, measure_session
from lab.env.info_metrics import as_columns
from lab.results.finding import find_experiments
from lab.results.folder import Experiment, Session, Trial, as_number
from lab.spec.names import suggest
from lab.util.dicts import flatten, lookup
from lab.util.paths import user_path

log = logging.getLogger(__name__)

IDENTITY = ("experiment", "name", "algorithm", "env", "trial", "session", "seed", "status")
OUTCOME = (
    "frames",
    "score",
    "eval_mean",
    "random_baseline",
    *SESSION_SCALARS,
    "engine",
    "wall_t",
    "error",
    "folder",
    "findings",
)


def load_results(root: str | Path = "data", curves: str | None = None) -> pd.DataFrame:
    """Return a row for each session of every experiment under `root`: its outcome, then its spec by dotted path.

    With `curves` naming a table ("train", "eval" or another stage), return a row for each of its logged rows instead.
    """
    experiments = map(Experiment.read, find_experiments(user_path(root)))
    rows: list[dict[str, Any]] = []
    tables, stages = [], set[str]()
    for experiment in experiments:
        for trial in experiment.trials:
            spec = trial.spec or experiment.spec
            settings = flatten({key: spec[key] for key in ("agent", "env", "eval_env", "dataset") if spec.get(key)})
            for session in trial.sessions:
                identity = _identity(trial, session, spec)
                stages.update(session.stages)
                if curves is None:
                    rows.append(identity | _outcome(session) | settings | trial.params)
                elif len(table := session.table(curves)):
                    searched = {path: [value] * len(table) for path, value in trial.params.items()}
                    tables.append(pd.DataFrame(identity | table.columns | searched))
    if curves is None:
        return pd.DataFrame(rows, columns=None if rows else [*IDENTITY, *OUTCOME])
    if stages and curves not in stages:
        log.warning("no session has a table %r; %s", curves, suggest(curves, sorted(stages)))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=IDENTITY)


def _identity(trial: Trial, session: Session, spec: dict[str, Any]) -> dict[str, Any]:
    return {
        "experiment": session.prepath.folder.resolve().name,
        "name": session.prepath.name,
        "algorithm": lookup(spec, "agent.algorithm.name"),
        "env": lookup(spec, "env.name"),
        "trial": trial.number,
        "session": session.prepath.session,
        "seed": session.result.seed,
        "status": session.status,
    }


def _outcome(session: Session) -> dict[str, Any]:
    return {
        "frames": session.frames,
        "score": session.score,
        "eval_mean": as_number(session.result.eval_mean),
        "random_baseline": session.baseline,
        **measure_session(session).scalar,
        **{key: getattr(session.result, key) for key in ("engine", "wall_t", "error")},
        "folder": str(session.prepath.folder),
        "findings": " ".join(finding["code"] for finding in session.result.findings),
        **as_columns(session.result.metrics, taken=(*IDENTITY, *OUTCOME)),
        **{f"baselines.{name}": baseline.mean for name, baseline in session.result.baselines.items()},
    }
