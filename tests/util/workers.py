"""Targets for the tests of worker processes, which must be importable."""

import os
import signal
import time

from lab.util.processes import start_process


def slow_square(number):
    if number == "die":
        os._exit(3)
    time.sleep(0.2 if number == 0 else 0)  # The first item finishes last.
    return number**2, os.getpid()


class NeedsTwoArguments(Exception):
    """It pickles, but cannot be unpickled."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def obey(parent):
    for command in parent:
        if command == "raise":
            parent.cleanup.callback(time.sleep, 600)
            raise EOFError("its own")
        if command == "raise oddly":
            raise NeedsTwoArguments("this", "that")
        if command == "fork and exit" and not os.fork():
            parent.connection.poll(600)  # until the pipe is closed
        if command in ("exit", "fork and exit"):
            os._exit(3)
        time.sleep(600 if command == "hang" else 0)
        parent.send(command)


def report_and_wait(connection, generations):
    if generations > 1:
        start_process(report_and_wait, connection, generations - 1)
    connection.send((os.getpid(), signal.getsignal(signal.SIGINT) is signal.SIG_IGN))
    time.sleep(600)
