"""What the sweeps over other tools' specs share: checking a spec, and training it through an update."""

import contextlib
import logging
import math
import tempfile
import warnings
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.experiment.modes import checking
from lab.experiment.request import Request
from lab.experiment.schema import Spec
from lab.experiment.session.stages import open_stages
from lab.runtime.options import Options
from lab.runtime.stage import StageContext
from lab.spec.reading import RawSpec, read_specs
from lab.spec.validation import validate
from lab.util.dicts import flatten
from lab.util.errors import InputError
from lab.util.machine import limit_threads

# The most that each setting may be when a spec is cut down.
CEILINGS = {
    "env.max_frame": 400,
    "env.num_envs": 2,
    "meta.max_session": 2,
    "agent.algorithm.training_start_step": 16,
    "agent.algorithm.training_frequency": 4,
    "agent.algorithm.time_horizon": 8,
    "agent.algorithm.training_epoch": 1,
    "agent.algorithm.training_iter": 1,
    "agent.algorithm.training_batch_iter": 1,
    "agent.memory.max_size": 400,
    "agent.memory.batch_size": 8,
}
EPISODE_STEPS = 12
FRAMES_AT_A_TIME = 8


@dataclass(frozen=True)
class Row:
    file: Path
    name: str
    settings: tuple[str, ...]
    out_of_scope: str
    label: str

    def read(self) -> list[RawSpec]:
        return read_specs(self.file, self.name, self.settings)


def cut_down(spec: Spec) -> Spec:
    values = flatten(spec.to_dict())
    cuts: dict[str, Any] = {path: min(values[path], most) for path, most in CEILINGS.items() if path in values}
    return spec.with_values(cuts | {"env.max_t": min(spec.env.max_t or EPISODE_STEPS, EPISODE_STEPS)})


def train_briefly(spec: Spec) -> None:
    """Train until every network has been updated. The stages are driven directly, so nothing is drawn or saved."""
    needed = 0 if spec.agent.algorithm.name == "Random" else getattr(spec.agent.algorithm, "policy_delay", 1)
    with open_stages(spec, StageContext(seed=0, engine=spec.meta.engine)) as (stage,):
        stage.begin()
        while stage.position < stage.budget:
            stage.advance(min(stage.position + FRAMES_AT_A_TIME, stage.budget), math.inf)
            if stage.metrics()["opt_step"] >= needed:
                return
    raise AssertionError(f"fewer than {needed} updates in {spec.budget} frames")


def sweep_row(row: Row, check: bool, train: bool) -> tuple[str, str]:
    """The row's outcome and its cause. Of the specs that `spec_params` give, all are validated and the first run."""
    try:
        variants = row.read()
        first, *_ = [validate(Spec, raw.data, raw.source) for raw in variants]
        if check:
            checking.check(Request(raw=variants[0]), Options())
        if train:
            train_briefly(cut_down(first))
    except Exception as error:
        refused = isinstance(error, InputError) and row.out_of_scope
        return "refused" if refused else "FAILED", f"{type(error).__name__}: {error}"
    return "trained" if train else "checked" if check else "validated", ""


def sweep(rows: list[Row], checked: Container[Row], trained: Container[Row], quiet: bool) -> int:
    """Validate every row, print the outcomes (if `quiet`, only failures), and return the exit status."""
    limit_threads(1)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # MuJoCo leaves a log
        for row in rows:
            outcome, cause = sweep_row(row, row in checked, row in trained)
            outcomes[outcome] += 1
            if outcome == "FAILED" or not quiet:
                print(f"{outcome:9} {row.label} {cause}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())) or "no rows")
    return int(not rows or "FAILED" in outcomes)
