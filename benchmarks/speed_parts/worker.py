"""One measurement: `worker JOB` reads spec.json in the current folder, and writes result.json."""

import importlib
import json
import os
import sys
import time
from pathlib import Path

# By name, so that each process imports only its own contender.
JOBS = {
    "lab": ("ours", "run_lab"),
    "release": ("ours", "run_lab"),  # with another `lab` on the path
    "lab-torch": ("ours", "run_lab_on_torch"),
    "flatness": ("ours", "watch_lab"),
    "sb3": ("peers", "run_sb3"),
    "sb3-subproc": ("peers", "run_sb3_in_subprocesses"),
    "sbx": ("peers", "run_sbx"),
    "rltools": ("peers", "run_rltools"),
    "floor": ("floor", "measure_floor"),
}


def cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


if __name__ == "__main__":
    module, function = JOBS[sys.argv[1]]
    job = getattr(importlib.import_module(f"benchmarks.speed_parts.{module}"), function)
    start = time.perf_counter(), cpu_seconds()
    result = job(json.loads(Path("spec.json").read_text()))
    busy = (cpu_seconds() - start[1]) / (time.perf_counter() - start[0])  # well under 1 on a crowded machine
    Path("result.json").write_text(json.dumps(result | {"cores_busy": busy}))
