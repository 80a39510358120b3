"""Tasks for the executors' tests, in a module that workers can import."""

import os
import time

from lab.runtime.executors import open_executor


def square(arguments, link):
    return arguments["x"] ** 2


def process_id(arguments, link):
    return os.getpid()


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
