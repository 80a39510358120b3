"""Markdown tables from the benchmark's records, and whether each target holds."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

Record = dict[str, Any]
Runs = dict[str, list[Record]]  # by contender

# How many times SB3's speed each workload must reach.
TARGETS = {
    "lab": {
        "ppo_cartpole": 8,
        "ppo_pendulum": 12,
        "dqn_cartpole": 4.5,
        "sac_pendulum_64": 10,
        "sac_pendulum_256": 1.7,
        "ppo_hopper": 4,
        "ppo_pong": 1.4,
    },
    "lab-torch": dict.fromkeys(["ppo_cartpole", "ppo_pendulum", "dqn_cartpole", "sac_pendulum_64"], 1.5),
}
START_UP_LIMIT = 2  # times SB3's whole process
DRIFT_LIMIT = 1.1  # the end of a long run against its start, in time per frame and in memory
RUNS_TO_JUDGE_SPEED = 3
SEEDS_TO_JUDGE_LEARNING = 5
MISSED = "MISSED"


def report(records: list[Record]) -> str:
    checks: dict[str, dict[str, Runs]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for record in records:
        # A shortened workload gets a name of its own, and so has no target.
        name = record["workload"] + (f" × {record['fraction']}" if record["fraction"] != 1 else "")
        checks[record["check"]][name][record["contender"]].append(record)
    tables = [
        ("speed", _speed, "Workload|Frames|Contender|Runs|Loop, s|Floor, s|Times SB3's speed|Target"),
        ("speed", _learning, "Workload|Contender|Median score|Scores by seed|Target"),
        ("start-up", _start_up, "Start-up|Frames|Lab's process, s|SB3's process, s|Ratio|Target"),
        ("flatness", _flatness, "Long run|Frames|Frames/s, early|Frames/s, late|MB, early|MB, late|Target"),
    ]
    parts = []
    for check, rows_of, heading in tables:
        if rows := [(workload, *row) for workload, runs in checks[check].items() for row in rows_of(workload, runs)]:
            names = heading.split("|")
            parts.append("\n".join(f"| {' | '.join(map(str, row))} |" for row in [names, ["---"] * len(names), *rows]))
    return "\n\n".join(parts)


def _speed(workload: str, runs: Runs) -> Iterator[tuple[Any, ...]]:
    seconds = {contender: _median(each, "seconds") for contender, each in runs.items()}
    floor = f"{seconds.pop('floor'):.2f}" if "floor" in seconds else ""
    sb3 = min((taken for contender, taken in seconds.items() if contender.startswith("sb3")), default=None)
    for contender, taken in seconds.items():
        ratio = sb3 and sb3 / taken
        target, verdict = TARGETS.get(contender, {}).get(workload), ""
        if ratio and target:
            verdict = _verdict(str(target), ratio >= target)
        elif contender in ("sbx", "rltools") and "lab" in seconds:
            verdict = _verdict("lab faster", seconds["lab"] < taken)
        frames, count = runs[contender][0]["frames"], len(runs[contender])
        verdict = verdict if count >= RUNS_TO_JUDGE_SPEED else ""
        yield f"{frames:,}", contender, count, f"{taken:.2f}", floor, f"{ratio:.2f}" if ratio else "", verdict


def _learning(workload: str, runs: Runs) -> Iterator[tuple[Any, ...]]:
    scores = {name: [run["score"] for run in each if run.get("score") is not None] for name, each in runs.items()}
    for contender, own in scores.items():
        verdict = ""
        if contender in ("lab-torch", "sb3") and min(len(own), len(scores.get("lab", ()))) >= SEEDS_TO_JUDGE_LEARNING:
            verdict = _verdict("lab's median ≥ second worst", median(scores["lab"]) >= sorted(own)[1])
        if own:
            yield contender, f"{median(own):.1f}", ", ".join(f"{score:.0f}" for score in own), verdict


def _start_up(workload: str, runs: Runs) -> Iterator[tuple[Any, ...]]:
    if "lab" in runs and "sb3" in runs:
        ours, theirs = (_median(runs[contender], "process_seconds") for contender in ("lab", "sb3"))
        verdict = _verdict(f"≤ {START_UP_LIMIT}", ours <= START_UP_LIMIT * theirs)
        yield f"{runs['lab'][0]['frames']:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}", verdict


def _flatness(workload: str, runs: Runs) -> Iterator[tuple[Any, ...]]:
    for run in runs["flatness"]:
        (early_speed, late_speed), (early_memory, late_memory) = run["frames_per_second"], run["megabytes"]
        holds = max(early_speed / late_speed, late_memory / early_memory) <= DRIFT_LIMIT
        figures = (f"{figure:,.0f}" for figure in (run["frames"], early_speed, late_speed, early_memory, late_memory))
        yield *figures, _verdict(f"within {DRIFT_LIMIT - 1:.0%}", holds)


def _median(runs: list[Record], key: str) -> float:
    return median(run[key] for run in runs)


def _verdict(target: str, holds: bool) -> str:
    return f"{target}: {'met' if holds else MISSED}"
