"""Check and train a folder of SLM Lab's spec files: python scripts/sweep_slm_specs.py FOLDER [--quick]

FOLDER/manifest.csv has the columns file, spec, set (the values of placeholders) and out_of_scope. A row with an empty
out_of_scope must pass `check` as it is, and then train through an update with only its budget and memory cut down.
Any other row may be refused with an InputError. The exit status is 1 if a row fails.
"""

import argparse
import contextlib
import csv
import re
import sys
from pathlib import Path

from sweeping import Row, sweep

from lab.util.dicts import flatten
from lab.util.errors import InputError

# The quick sweep takes few rows that, between them, have each value of these.
COVERED = ("agent.algorithm.name", "agent.net.type", "agent.memory.name", "meta.distributed")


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
    no_compiling = ["meta.engine=torch"] if arguments.quick else []
    rows = read_manifest(arguments.folder.resolve(), [*no_compiling, *arguments.set])
    rows = [row for row in rows if re.search(arguments.match, row.label)]
    chosen = quick_sample(rows) if arguments.quick else set(rows)
    check = arguments.part == "check" or not (arguments.part or arguments.quick)
    return sweep(rows, chosen if check else (), chosen if arguments.part in (None, "train") else (), arguments.quick)


if __name__ == "__main__":
    sys.exit(main())
