"""The lab's own runs: whole sessions, with their logging and checkpoints."""

import time
from pathlib import Path
from statistics import median
from typing import Any

import psutil

import lab
from benchmarks.speed_parts.workloads import Spec, length, with_meta

OUTSIDE_THE_LOOP = ("starting", "evaluating")  # the peers' timings leave out the same
ROWS = 100
RECORDED_EPISODES = 50


def run_lab(spec: Spec, **options: Any) -> dict[str, Any]:
    if "dataset" in spec and not Path(spec["dataset"]["path"]).exists():
        lab.record("random", spec=spec, episodes=RECORDED_EPISODES, out=spec["dataset"]["path"])
    if spec["meta"].get("threads", 1) == 1:  # on one core, a worker process would only import everything again
        options["workers"] = 1
    (session,) = lab.train(spec, **options).sessions
    if session.status != "done":
        raise RuntimeError(session.error)
    seconds = sum(spent for activity, spent in session.profile.items() if activity not in OUTSIDE_THE_LOOP)
    return {"seconds": seconds, "score": session.eval_mean, "engine": session.engine, "profile": session.profile}


def run_lab_on_torch(spec: Spec) -> dict[str, Any]:
    return run_lab(with_meta(spec, engine="torch"))


def watch_lab(spec: Spec) -> dict[str, Any]:
    """Compare the second fifth of a long run with its last. Any replay is cut down so as to be full by then."""
    frames, process, samples = length(spec), psutil.Process(), []
    if "max_size" in (memory := spec["agent"].get("memory", {})):
        memory["max_size"] = min(memory["max_size"], frames // 10)

    def note(row: Any) -> None:
        samples.append((row["frame"], time.perf_counter(), process.memory_info().rss / 1e6))

    spec = with_meta(spec, log_frequency=max(1, frames // ROWS), final_eval_episodes=0)
    result = run_lab(spec, callbacks=[note], workers=1)  # in this process, whose memory is being read
    fifth = len(samples) // 5
    spans = samples[fifth : 2 * fifth + 1], samples[-fifth - 1 :]
    speeds = [(span[-1][0] - span[0][0]) / (span[-1][1] - span[0][1]) for span in spans]
    return result | {"frames_per_second": speeds, "megabytes": [median(sample[2] for sample in span) for span in spans]}
