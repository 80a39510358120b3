"""Tasks for the executors' tests, in a module that workers can import."""

import os
import time
from importlib.util import find_spec

from lab.runtime.executors import open_executor
from lab.runtime.executors.base import Task
from lab.util.errors import LabError
from lab.util.imports import import_object


def run_all(executor, function, arguments):
    """Return the result for each of `arguments`, in order, or raise the first error."""
    submitted = [Task(function, each) for each in arguments]
    for task in submitted:
        executor.submit(task)
    outcomes = {outcome.task: outcome for outcome in executor.run()}
    for number, task in enumerate(submitted):
        if outcomes[task].error is not None:
            raise LabError(f"task {number} of {len(submitted)} failed: {outcomes[task].error}")
    return [outcomes[task].result for task in submitted]


def square(arguments, link):
    return arguments["x"] ** 2


def process_id(arguments, link):
    return os.getpid()


def niceness(arguments, link):
    return os.nice(0)


def fail(arguments, link):
    raise ValueError("no such thing")


def die(arguments, link):
    os.kill(os.getpid(), arguments["signal"])


def converse(arguments, link):
    link.report("hello")
    return link.ask(20) + 1


def wait_for_stop(arguments, link):
    link.report(os.getpid())
    while not link.stop_requested():
        time.sleep(0.01)
    return "stopped"


def hang(arguments, link):
    link.report(os.getpid())
    time.sleep(600)


def thread_counts(arguments, link):
    import numpy  # noqa: F401
    import threadpoolctl
    import torch

    return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())}


def nested(arguments, link):
    with open_executor("local", 2) as executor:
        return run_all(executor, square, [{"x": 2}, {"x": 3}])


def edit_files(arguments, link):
    """Reports what it was given, then changes one file, removes another and adds a third."""
    found = sorted(path.relative_to(link.folder).as_posix() for path in link.folder.rglob("*") if path.is_file())
    (link.folder / "info/a_t1_count.txt").write_text("2")
    (link.folder / "a_t1_old.txt").unlink()
    (link.folder / "a_t1.log").write_text("new")
    return str(link.folder), found


def count_to_three(arguments, link):
    """Asks at each number, then saves it. Returns the numbers that this attempt counted."""
    path = link.folder / "count.txt"
    numbers = list(range(int(path.read_text()) + 1 if path.exists() else 1, 4))
    for number in numbers:
        path.write_text(str(number))
        link.ask(number)
        link.saved()
    return numbers


def call_users_function(arguments, link):
    return import_object(arguments["path"])()


def can_import(arguments, link):
    return find_spec(arguments["name"]) is not None
