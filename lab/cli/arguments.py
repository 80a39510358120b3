"""What the command line accepts."""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import NoReturn

from lab.experiment.modes.names import MODES_HELP
from lab.spec.scalars import parse_number
from lab.util.errors import InputError
from lab.util.formatting import format_command
from lab.util.mode import MODES

LOG_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
_SWITCHES = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}

USAGE = """\
%(prog)s SPEC [NAME] MODE [options]
       %(prog)s MODE@RUN [options]
       %(prog)s JOBFILE [options]
       %(prog)s report FOLDER... [--out FILE]... [--by KEY] [--reference FILE]
       %(prog)s list [runs|specs|algorithms] [--where KEY=VALUE]
       %(prog)s import MODEL.zip --env ID [--normaliser FILE.pkl]
       %(prog)s dataset info|validate|convert|split ..."""

DESCRIPTION = f"""\
Deep reinforcement learning from a spec. Try: %(prog)s demo train

SPEC is a JSON or YAML file, or the name of a shipped spec; NAME chooses one of several specs in it.
RUN is `latest` (the default), a run's folder, or one session in it, such as FOLDER/demo_t0_s1.
A session is one training from one seed, and a trial is all the sessions with the same settings.

{MODES_HELP}"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized"):
            message += "; a spec's own keys are set as in -s meta.seed=1"
        raise InputError(f"{message} (see --help)")


def build_parser(program: str) -> argparse.ArgumentParser:
    parser = _Parser(
        prog=program.replace("%", "%%"),
        usage=USAGE,
        description=DESCRIPTION,
        epilog="exit status: 0 done, 1 a session failed or a file is damaged, 2 bad input, 130 interrupted",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("words", nargs="*", help=argparse.SUPPRESS)
    add(
        "-s",
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change the spec, as in -s env.max_frame=1e5, or fill its ${KEY}; repeatable",
    )
    add("--data-dir", default="data", metavar="DIR", help="where experiment folders go (default: data)")
    add("--run-id", metavar="ID", help="work in DATA_DIR/ID: start that run, resume it or find it done")
    add("--workers", type=_whole_number, metavar="N", help="sessions at once (default: the usable cores)")
    add("--episodes", type=_whole_number, metavar="N", help="episodes for eval (each session), enjoy and record")
    add("--checkpoint", type=str.lower, metavar="{best,latest}|FRAME", help="a policy or snapshot (default: best)")
    add("--stochastic", action="store_true", help="let eval sample actions, in place of taking the greedy ones")
    add("--out", action="append", default=[], metavar="PATH", help="where record, export, enjoy and report write")
    add("--by", action="append", default=[], metavar="KEY", help="the dotted key by which report labels methods")
    add("--reference", metavar="FILE", help="for report: each environment's two scores that count as 0 and 1")
    add("--where", action="append", default=[], metavar="KEY=VALUE", help="which rows list shows; repeatable")
    add("--env", metavar="ID", help="for import: the environment that the model was trained in")
    add("--normaliser", "--normalizer", metavar="FILE", help="for import: the model's saved VecNormalize")
    add("--version", action="store_true", help="print the lab's version")
    add("--force", action="store_true", help="let record replace an existing dataset")
    add("--json", action="store_true", help="make standard output one JSON object")
    add("--trust", action="store_true", help="import the code that a saved run names")
    add("--profile", action="store_true", help="show where each session's time went")
    add("--ray-address", metavar="ADDRESS", help="run sessions on this Ray cluster")
    # SLM Lab's environment variables are read here and nowhere else; argparse converts a default given as text.
    add(
        "--render",
        action=argparse.BooleanOptionalAction,
        default=_SWITCHES.get(os.environ.get("RENDER", "").strip().lower()),  # other tools give it other values
        help="draw the environment [RENDER]",
    )
    add(
        "--log-level",
        type=_log_level,
        default=os.environ.get("LOG_LEVEL") or None,
        metavar="LEVEL",
        help="debug, info, warning or error [LOG_LEVEL]",
    )
    add(
        "--cuda-offset",
        type=partial(_whole_number, least=0, remark=", as should CUDA_OFFSET"),
        default=os.environ.get("CUDA_OFFSET") or 0,
        metavar="N",
        help="the first GPU to use [CUDA_OFFSET]",
    )
    return parser


def read_words(words: list[str]) -> tuple[str | None, str | None, str | None]:
    """Return the SPEC (or JOBFILE), the NAME and the MODE. A word on its own may be the first or the last."""
    if len(words) > 1 and not _is_mode(words[-1]):
        _refuse_misplaced(words)
    if len(words) > 3:
        raise InputError(f"expected SPEC [NAME] MODE, and found {len(words)} words: {' '.join(words)}")
    if len(words) > 1:
        return words[0], words[1] if len(words) == 3 else None, words[-1]
    word = words[0]
    is_mode = not Path(word).is_file() if word.lower() in MODES else "@" in word and not Path(word).exists()
    return (None, None, word) if is_mode else (word, None, None)


def _is_mode(word: str) -> bool:
    return word.partition("@")[0].lower() in MODES


def _refuse_misplaced(words: list[str]) -> None:
    """Say how a command that does not end in its mode should be written, where that is plain."""
    first, *rest = words
    if "=" in rest[-1] and "@" not in rest[-1]:
        raise InputError(f"each setting needs its own -s: {format_command('-s', rest[-1])}")
    if first.lower() in MODES and len(rest) == 1 and (rest[0] == "latest" or Path(rest[0]).is_dir()):
        raise InputError(f"a run is joined to its mode by @: {format_command(f'{first}@{rest[0]}')}")
    if _is_mode(first):
        raise InputError(f"the mode comes last: {format_command(*rest, first)}")


def _whole_number(text: str, least: int = 1, remark: str = "") -> int:
    number = parse_number(text.strip())
    if number is None or number != int(number) or number < least:
        raise argparse.ArgumentTypeError(f"should be a whole number, at least {least}{remark} (found {text!r})")
    return int(number)


def _log_level(text: str) -> str:
    level = {"WARN": "WARNING"}.get(text.strip().upper(), text.strip().upper())
    if level not in LOG_LEVELS:
        raise argparse.ArgumentTypeError(
            f"should be one of {', '.join(LOG_LEVELS)}, as should LOG_LEVEL (found {text!r})"
        )
    return level
