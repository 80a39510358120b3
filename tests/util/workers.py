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


def report_and_wait(connection, generations):
    if generations > 1:
        start_process(report_and_wait, connection, generations - 1)
    connection.send((os.getpid(), signal.getsignal(signal.SIGINT) is signal.SIG_IGN))
    time.sleep(600)
