"""Tasks for the executors' tests, in a module that workers can import."""

import os
import time

from lab.runtime.executors import open_executor
from lab.util.imports import import_object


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
        return executor.map(square, [{"x": 2}, {"x": 3}])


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
