"""Check and train a folder of RL Zoo's hyperparameter files: python scripts/sweep_zoo.py FOLDER [--quick]

An entry for Atari or for an environment of Gymnasium or MiniGrid must pass `check` as it is, and then train through an
update with its budget and memory cut down. Any other may be refused with an InputError, and so may one that needs the
Zoo's unpublished autoencoder. The exit status is 1 if an entry fails.
"""

import argparse
import contextlib
import logging
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from sweep_slm_specs import Row, sweep_row

from lab.env.tasks.registry import find_spec
from lab.spec.parsing import parse_file
from lab.spec.upgrade.env import SUCCESSORS
from lab.util.errors import InputError
from lab.util.machine import limit_threads

GAME = "PongNoFrameskip-v4"
QUICK = re.compile(r"(CartPole|Pendulum)(NoVel)?-v1|MountainCarContinuous-v0")


def excuse(env_id: str, entry: object) -> str:
    if "AutoencoderWrapper" in str(entry):
        return "needs an autoencoder"
    try:
        find_spec(SUCCESSORS.get(env_id, env_id))
    except InputError:
        return "is not in Gymnasium"
    return ""


def read_rows(folder: Path, settings: tuple[str, ...]) -> list[Row]:
    return [
        Row(file, env_id, settings, excuse(env_id, entry), f"{file.name}:{key}")
        for file in sorted(folder.glob("*.yml"))
        for key, entry in parse_file(file, []).items()
        if (env_id := GAME if key == "atari" else key) != "default"
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quick", action="store_true", help="validate every entry, and train a few from each file")
    parser.add_argument("--match", default="", metavar="REGEX", help="take only entries whose FILE:ID matches")
    arguments = parser.parse_args()
    limit_threads(1)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    rows = read_rows(arguments.folder.resolve(), ("meta.engine=torch",) if arguments.quick else ())
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # MuJoCo leaves a log
        for row in (row for row in rows if re.search(arguments.match, row.label)):
            trained = not arguments.quick or bool(QUICK.fullmatch(row.name))
            outcome, cause = sweep_row(row, check=not arguments.quick, train=trained)
            outcomes[outcome] += 1
            if outcome == "FAILED" or not arguments.quick:
                print(f"{outcome:9} {row.label} {cause}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())) or "no entries")
    return int(not outcomes or "FAILED" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
