"""Trackers such as a user might write."""

import json
import os
import random
import threading
from pathlib import Path


class Lines:
    """Appends what it is given to a file. At `step`, while the file `fault` exists, it does what that says."""

    def __init__(self, run, path, step=None, url=None):
        self.path, self.step = Path(path), step
        self.write("start", run.id, run.name, run.experiment, run.spec["env"]["name"])

    def log(self, table, step, values):
        random.random()
        fault = self.path.with_name("fault")
        if step == self.step and fault.exists():
            fault.with_name("went_wrong").touch()
            {"raise": lambda: 1 / 0, "hang": threading.Event().wait, "crash": lambda: os._exit(3)}[fault.read_text()]()
        self.write(table, step, values)

    def finish(self, result):
        self.write("finish", result["status"], result["frames"])

    def write(self, *words):
        with self.path.open("a") as file:
            print(json.dumps(words), file=file)
