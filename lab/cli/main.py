"""The entry point: it reads the command, runs it, and turns what happened into output and an exit status."""

import gc
import os
import shutil
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TextIO

from lab.cli.arguments import build_parser
from lab.cli.output import REPORTED, Outcome, logging_to_terminal, print_outcome, report_error
from lab.experiment.signals import handling
from lab.util.describe import format_command
from lab.util.errors import InputError
from lab.util.machine import tune_own_process
from lab.util.python_path import drop_current_folder
from lab.util.streams import open_output, outlive_readers


def main() -> int:
    """Run the command line in a process of its own."""
    drop_current_folder()
    outlive_readers()
    if sys.argv[1:2] == ["dataset"]:
        return run(sys.argv[1:])
    tune_own_process()
    # Whatever an environment prints, from compiled code and from workers too, must stay out of the outcome.
    with open_output(os.dup(sys.stdout.fileno()), sys.stdout.encoding) as out:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        status = run(sys.argv[1:], out)
    gc.freeze()  # spares the exit a last collection over everything that was imported
    return status


def run(argv: Sequence[str], out: TextIO | None = None) -> int:
    """Run a command, write its outcome to `out` (by default standard output), and return the exit status."""
    if argv and argv[0] == "dataset":
        from lab.cli import dataset

        return dataset.main(list(argv[1:]))
    out = out or sys.stdout
    program = _program()
    parser = build_parser(program)
    try:
        with redirect_stdout(out):  # for --help
            arguments = parser.parse_intermixed_args(argv)
        if not arguments.words:
            raise InputError(f"there is no command\n\n{parser.format_help()}")
        with redirect_stdout(sys.stderr), handling([signal.SIGINT, signal.SIGTERM], signal.default_int_handler):
            outcome = _dispatch(arguments, program)
    except REPORTED as error:
        outcome = report_error(error)
    print_outcome(outcome, "--json" in argv, out)
    return outcome.status


def _dispatch(arguments: Namespace, program: str) -> Outcome:
    first, *rest = arguments.words
    with logging_to_terminal(arguments.log_level or ("DEBUG" if arguments.words[-1].lower() == "dev" else "INFO")):
        if first == "report":
            return _report(rest, arguments.out)
        from lab.cli.jobs import read_command

        jobs = read_command(arguments)  # first, so that a slip in the command does not wait for torch to load
        with ExitStack() as stack:
            trains = any(job.mode.name in ("train", "search") for job in jobs)
            if trains and arguments.workers != 1 and not arguments.ray_address and "torch" not in sys.modules:
                from lab.runtime.executors.local import early_worker

                for _ in range(2 if any(job.mode.name == "search" for job in jobs) else 1):
                    stack.enter_context(early_worker("lab.experiment.session.task"))  # all then load torch at once
            from lab.cli.commands import run_jobs

            return run_jobs(jobs, arguments, program)


def _report(folders: list[str], out: str | None) -> Outcome:
    from lab.analysis.report import write_report

    if not folders:
        raise InputError("report needs the folder of an experiment, or of several to compare")
    path = write_report([Path(folder) for folder in folders], Path(out) if out else None)
    return Outcome({"report": path}, f"Wrote {path}")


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
