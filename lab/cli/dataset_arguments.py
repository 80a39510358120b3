"""The arguments of the dataset commands."""

import argparse
import csv
import re
from typing import Any, NoReturn

from lab.util.errors import InputError

FORMATS = ("minari", "tfagents", "tfrecord", "d4rl", "runs", "hdf5")
CONVENTIONS = ("driver", "converter")
COLUMNS = {
    "observation": "what was seen before acting",
    "action": "what was done",
    "reward": "what that earned",
    "episode": "the id that an episode's rows share",
    "step": "the order of an episode's rows, if not the table's",
    "next_observation": "what was seen after acting",
    "terminated": "set where an episode reached its end",
    "truncated": "set where an episode was cut short",
}
_SOURCE = "a file, folder, glob or URL; the format is detected"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)  # --json is looked for by its whole name

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\n{self.format_usage().rstrip()}")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="run-lab dataset", description="Look at, check, convert and split datasets of episodes.")
    commands = parser.add_subparsers(dest="command", required=True)
    info = commands.add_parser("info", help="schema, counts and return statistics")
    info.add_argument("--plot", metavar="FILE", help="also draw the returns and sample frames (.png, .svg or .pdf)")
    validate = commands.add_parser("validate", help="read every record and checksum, and list the faults")
    convert = commands.add_parser("convert", help="write the episodes in another format")
    split = commands.add_parser("split", help="write DST/train and DST/validation, by whole episodes")
    split.add_argument("--fraction", type=float, default=0.9, help="the share for training (default 0.9)")
    split.add_argument("--seed", type=int, help="choose episodes at random; by default the first ones train")
    for command in (info, validate, convert, split):
        command.add_argument("source", nargs="+", metavar="SRC", help=_SOURCE)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        _add_reading(command)
    for command in (info, convert, split):
        command.add_argument("--salvage", action="store_true", help="skip damaged episodes, and count them")
        command.add_argument("--force", action="store_true", help="replace what is at the destination")
    for command in (convert, split):
        command.add_argument("destination", metavar="DST", help="a folder, file or URL")
        _add_writing(command)
    return parser


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading").add_argument
    add("--name-filter", metavar="TEXT", help="only files and runs whose path holds this text or matches this glob")
    add(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="NAME=H,W,C",
        help="one step of a plain TFRecord's feature",
    )
    add("--convention", choices=CONVENTIONS, help="TF-Agents' LAST record is a boundary (driver) or a step (converter)")
    add("--max-episode-steps", type=int, metavar="N", help="the time limit of a D4RL file without timeouts")
    add("--max-record-bytes", type=int, metavar="N", help="take a larger record for damage (default 64 MiB)")
    add("--max-episode-bytes", type=int, metavar="N", help="take a larger episode for damage (default 1 GiB)")
    add = command.add_argument_group("reading tables", "a * in a column's name stands for any text").add_argument
    for role, meaning in COLUMNS.items():
        add(f"--{role.replace('_', '-')}", type=_names, action="extend", metavar="COLUMN[,...]", help=meaning)
    add(
        "--categories",
        type=_categories,
        action="append",
        default=[],
        metavar="COLUMN=A,B,...",
        help="a column's labels, in the order of their codes",
    )
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal point or comma, where it cannot be told")


def _names(text: str) -> list[str]:
    """Separated by commas, and quoted as in a CSV file if they hold one."""
    return next(csv.reader([text], skipinitialspace=True))


def _categories(text: str) -> tuple[str, list[str]]:
    name, equals, labels = text.partition("=")
    if not (equals and labels):
        raise argparse.ArgumentTypeError(f"{text!r} is not like action=wait,buy,sell")
    return name, _names(labels)


def _add_writing(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("writing").add_argument
    add("--to", type=str.lower, choices=FORMATS, default="minari", help="the format (default minari)")
    add("--jpeg", action="store_true", help="minari, tfagents: keep pictures as JPEG")
    add("--gzip", action="store_true", help="tfagents, tfrecord: compress the files")
    add("--transitions", action="store_true", help="tfagents: write Transition records, not Trajectory ones")
    add("--to-convention", choices=CONVENTIONS, help="tfagents: the convention to write (default driver)")


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, equals, sides = text.rpartition("=")
    words = re.split(r"[\s,xX]+", sides.strip("()[], "))
    if not equals or not all(re.fullmatch(r"[0-9]{0,18}", word) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not like observation=64,64,3")
    return name.strip(), tuple(int(word) for word in words if word)
