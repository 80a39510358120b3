"""Check and train a folder of SLM Lab's spec files: python scripts/sweep_slm_specs.py FOLDER [--quick]

FOLDER/manifest.csv has the columns file, spec, set (the values of placeholders) and out_of_scope. A row with an empty
out_of_scope must pass `check` as it is, and then train through an update with only its budget and memory cut down.
Any other row may be refused with an InputError. The exit status is 1 if a row fails.
"""

import argparse
import contextlib
import csv
import logging
import math
import re
import sys
import tempfile
import warnings
from collections import Counter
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
# The quick sweep takes few rows that, between them, have each value of these.
COVERED = ("agent.algorithm.name", "agent.net.type", "agent.memory.name", "meta.distributed")


@dataclass(frozen=True)
class Row:
    file: Path
    name: str
    settings: tuple[str, ...]
    out_of_scope: str
    label: str

    def read(self) -> list[RawSpec]:
        return read_specs(self.file, self.name, self.settings)


def read_manifest(folder: Path, settings: list[str]) -> list[Row]:
    with (folder / "manifest.csv").open(newline="") as file:
        return [
            Row(
                folder / row["file"],
                row["spec"],
                (*row["set"].split(), *settings),
                row["out_of_scope"],
                f"{row['file']}:{row['spec']}",
            )
            for row in csv.DictReader(file)
        ]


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
    """The row's outcome and its cause. Of the variants that `spec_params` give, all are validated and the first run."""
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


def quick_sample(rows: list[Row]) -> set[Row]:
    """Rows that cover the versions, algorithms, networks and memories; Atari, being slow, comes last."""
    seen, sample = set(), set()
    specs = {}
    for row in rows:
        with contextlib.suppress(InputError):
            specs[row] = flatten(row.read()[0].data)
    for row in sorted(specs, key=lambda row: bool(re.search("ALE/|NoFrameskip|Pinball", specs[row]["env.name"]))):
        features = {(path, specs[row].get(path)) for path in COVERED} | {("folder", row.label.partition("/")[0])}
        if not row.out_of_scope and not features <= seen:
            seen |= features
            sample.add(row)
    return sample


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quick", action="store_true", help="validate every row, and train a sample")
    parser.add_argument("--part", choices=("validate", "check", "train"), help="do only this")
    parser.add_argument("--match", default="", metavar="REGEX", help="take only rows whose FILE:SPEC matches")
    parser.add_argument("-s", "--set", action="append", default=[], metavar="KEY=VALUE", help="apply to every row")
    arguments = parser.parse_args()
    if not (arguments.folder / "manifest.csv").is_file():
        parser.error(f"{arguments.folder} has no manifest.csv")
    limit_threads(1)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    no_compiling = ["meta.engine=torch"] if arguments.quick else []
    rows = read_manifest(arguments.folder.resolve(), [*no_compiling, *arguments.set])
    rows = [row for row in rows if re.search(arguments.match, row.label)]
    chosen = quick_sample(rows) if arguments.quick else set(rows)
    check = arguments.part == "check" or not (arguments.part or arguments.quick)
    outcomes: Counter[str] = Counter()
    # MuJoCo leaves a log in the current folder.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for row in rows:
            outcome, cause = sweep_row(
                row, check and row in chosen, arguments.part in (None, "train") and row in chosen
            )
            outcomes[outcome] += 1
            if outcome == "FAILED" or not arguments.quick:
                print(f"{outcome:9} {row.label} {cause}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())) or "no rows")
    return int(not rows or "FAILED" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
