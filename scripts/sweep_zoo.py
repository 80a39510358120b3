"""Check and train a folder of RL Zoo's hyperparameter files: python scripts/sweep_zoo.py FOLDER [--quick]

An entry for Atari or for an environment of Gymnasium or MiniGrid must pass `check` as it is, and then train through an
update with its budget and memory cut down. Any other may be refused with an InputError, and so may one that needs the
Zoo's unpublished autoencoder. The exit status is 1 if an entry fails.
"""

import argparse
import re
import sys
from pathlib import Path

from sweeping import Row, sweep

from lab.env.tasks.registry import find_spec
from lab.spec.parsing import parse_file
from lab.spec.upgrade.env import SUCCESSORS
from lab.util.errors import InputError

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
    rows = read_rows(arguments.folder.resolve(), ("meta.engine=torch",) if arguments.quick else ())
    rows = [row for row in rows if re.search(arguments.match, row.label)]
    if arguments.quick:
        return sweep(rows, checked=(), trained=[row for row in rows if QUICK.fullmatch(row.name)], quiet=True)
    return sweep(rows, checked=rows, trained=rows, quiet=False)


if __name__ == "__main__":
    sys.exit(main())
