"""The entry point: it reads the command, runs it, and turns what happened into output and an exit status."""

import gc
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import TextIO

import lab
from lab.cli.arguments import build_parser, read_words
from lab.cli.listing import of_rows
from lab.cli.output import Output, logging_to_terminal, report_error, respond
from lab.cli.progress import show_progress
from lab.runtime.options import Options
from lab.util.errors import InputError
from lab.util.formatting import format_command
from lab.util.machine import tune_own_process
from lab.util.python_path import drop_current_folder
from lab.util.streams import open_output, outlive_readers

OWN_OPTIONS = {"by": "report", "reference": "report", "where": "list", "env": "import", "normaliser": "import"}
_OF_MODES = ("run_id", "episodes", "checkpoint", "stochastic", "force", "out")
UNUSED_OPTIONS = {"report": ("run_id", "stochastic"), "import": _OF_MODES, "list": (*_OF_MODES, "set")}


def main() -> int:
    """Run the command line in a process of its own."""
    drop_current_folder()
    outlive_readers()
    if sys.argv[1:2] == ["dataset"]:
        return run(sys.argv[1:])
    tune_own_process()
    # Whatever an environment prints, from compiled code and from workers too, must stay off standard output.
    with open_output(os.dup(sys.stdout.fileno()), sys.stdout.encoding) as out:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        status = run(sys.argv[1:], out)
    gc.freeze()  # spares the exit a last collection over everything that was imported
    return status


def run(argv: Sequence[str], out: TextIO | None = None) -> int:
    """Run a command, write its output to `out` (by default standard output), and return the exit status."""
    if argv and argv[0] == "dataset":
        from lab.cli import dataset

        return dataset.main(list(argv[1:]))
    out = out or sys.stdout
    return respond(lambda: _carry_out(argv, out), "--json" in argv, out)


def _carry_out(argv: Sequence[str], out: TextIO) -> Output:
    parser = build_parser(program := _program())
    with redirect_stdout(out):  # for --help
        arguments = parser.parse_intermixed_args(argv)
    if arguments.version:
        from importlib.metadata import version

        return Output({"version": version("rl-spec-lab")}, f"rl-spec-lab {version('rl-spec-lab')}")
    if not (words := arguments.words):
        raise InputError(f"there is no command\n\n{parser.format_help()}")
    if words == ["help"]:
        return Output({"help": parser.format_help()}, parser.format_help().rstrip())
    level = arguments.log_level or ("DEBUG" if words[-1].lower() == "dev" else "INFO")
    _refuse_unused(arguments, words[0])
    with redirect_stdout(sys.stderr), logging_to_terminal(level):
        if words[0] == "report":
            return _report(words[1:], arguments)
        if words[0] == "import":
            return _import(words[1:], arguments, program)
        return _list(words[1:], arguments) if words[0] == "list" else _run_jobs(arguments, program)


def _refuse_unused(arguments: Namespace, command: str) -> None:
    for option, owner in OWN_OPTIONS.items():
        if getattr(arguments, option) and command != owner:
            raise InputError(f"--{option} is for {owner}")
    for option in UNUSED_OPTIONS.get(command, ()):
        if getattr(arguments, option):
            raise InputError(f"--{option.replace('_', '-')} means nothing to {command}")


def _run_jobs(arguments: Namespace, program: str) -> Output:
    from lab.experiment.jobs import JobsInterrupted

    spec, name, mode = read_words(arguments.words)
    options = {field.name: getattr(arguments, field.name) for field in fields(Options) if field.name in arguments}
    try:
        with show_progress(quiet=arguments.log_level not in (None, "DEBUG", "INFO")) as progress:
            options |= {"progress": progress, "on_error": report_error, "out": next(reversed(arguments.out), None)}
            results = lab.run(spec, mode, name=name, settings=arguments.set, trust=arguments.trust, **options)
    except JobsInterrupted as interruption:
        results = interruption.results
    from lab.cli.summaries import of_jobs  # last: it needs torch, for which a mistake in the command should not wait

    return of_jobs(results, program, arguments.profile)


def _report(folders: list[str], arguments: Namespace) -> Output:
    from lab.analysis.report import write_reports

    if not folders:
        raise InputError("report needs the folder of an experiment, or of several to compare")
    outs = [out or None for out in arguments.out or [""]]
    paths = write_reports(folders, outs, arguments.by, arguments.reference)
    return Output({"report": paths[-1], "reports": paths}, "\n".join(f"Wrote {path}" for path in paths))


def _import(models: list[str], arguments: Namespace, program: str) -> Output:
    if len(models) != 1 or not arguments.env:
        raise InputError("expected import MODEL.zip --env ID [--normaliser FILE.pkl]")
    options = {"normaliser": arguments.normaliser, "settings": arguments.set, "data_dir": arguments.data_dir}
    folder = lab.import_model(models[0], arguments.env, **options).folder
    return Output({"folder": folder}, f"Wrote {folder}\nScore it: {program} {format_command(f'eval@{folder}')}")


def _list(words: list[str], arguments: Namespace) -> Output:
    what = " ".join(words) or "runs"
    rows = lab.listing(what, where=arguments.where, data_dir=arguments.data_dir)
    place = f" in {arguments.data_dir}" if what.lower() == "runs" else ""
    return of_rows(rows, f"There are no {'such ' if arguments.where else ''}{what}{place}.")


def _program() -> str:
    """Return how this was started, as something to type again."""
    script = Path(sys.argv[0])
    if script.stem == "run-lab":
        return "run-lab" if shutil.which("run-lab") == str(script) else format_command(script)
    python = Path(sys.executable)
    if shutil.which(python.name) == sys.executable:
        python = Path(python.name)
    elif python.is_relative_to(Path.cwd()):
        python = python.relative_to(Path.cwd())
    return format_command(python, *([script] if script.name == "run_lab.py" else ["-m", "lab"]))
