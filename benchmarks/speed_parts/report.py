"""Markdown tables from the benchmark's records, and whether each target holds."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

from benchmarks.speed_parts.targets import DRIFT_LIMIT, SB3_TARGETS, START_UP_LIMITS, TARGETS

Record = dict[str, Any]
Runs = dict[str, list[Record]]  # by contender

RUNS_TO_JUDGE_SPEED = 3
SEEDS_TO_JUDGE_LEARNING = 5
MISSED = "MISSED"
SHORTENED = " × "


def report(records: list[Record]) -> str:
    checks: dict[str, dict[str, Runs]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for record in records:
        # A shortened workload gets a name of its own, and so has no target.
        name = record["workload"] + (f"{SHORTENED}{record['fraction']}" if record["fraction"] != 1 else "")
        checks[record["check"]][name][record["contender"]].append(record)
    against = partial(_against_rival, checks["speed"])
    start_up = "Frames|Lab's process, s|Rival|Rival's process, s|Ratio|Target"
    tables = [
        ("speed", _speed, "Workload|Frames|Contender|Runs|Loop, s|Floor, s|Times SB3's speed|Target"),
        ("speed", _learning, "Workload|Contender|Median score|Scores by seed|Target"),
        ("speed", against, "Workload|Engine|Lab, s|Rival|Rival, s|Times its speed|Times the floor|Target"),
        ("start-up", _start_up, f"Start-up, warm cache|{start_up}"),
        ("cold start-up", _start_up, f"Start-up, cold cache|{start_up}"),
        ("flatness", _flatness, "Long run|Frames|Frames/s, early|Frames/s, late|MB, early|MB, late|Target"),
    ]
    parts = []
    for check, rows_of, heading in tables:
        if rows := [(workload, *row) for workload, runs in checks[check].items() for row in rows_of(workload, runs)]:
            names = heading.split("|")
            parts.append("\n".join(f"| {' | '.join(map(str, row))} |" for row in [names, ["---"] * len(names), *rows]))
    return "\n\n".join(parts)


def _against_rival(workloads: dict[str, Runs], workload: str, runs: Runs) -> Iterator[tuple[Any, ...]]:
    """Yield the row of a workload's target, and one for the release if the target is not about it."""
    name, *shortened = workload.partition(SHORTENED)
    if name not in TARGETS or "lab" not in runs:
        return
    target, seconds = TARGETS[name], _median(runs["lab"], "seconds")
    floors = seconds / _median(runs["floor"], "seconds") if "floor" in runs else math.nan
    rival = target.workload or target.contender
    rivals = {rival: workloads.get((target.workload or name) + "".join(shortened), {}).get(target.contender)}
    for label, theirs in (rivals | {"release": runs.get("release")}).items():
        if not theirs:
            continue
        taken, verdict = _median(theirs, "seconds"), ""
        if label == rival and not any(shortened) and min(len(theirs), len(runs["lab"])) >= RUNS_TO_JUDGE_SPEED:
            wording = f"≥ {target.times}" + (f", or floor ≤ {target.floors}" if target.floors else "")
            verdict = _verdict(wording, taken / seconds >= target.times or floors <= (target.floors or 0))
        figures = f"{taken:.2f}", f"{taken / seconds:.2f}", f"{floors:.2f}" if "floor" in runs else ""
        yield runs["lab"][0]["engine"], f"{seconds:.2f}", label, *figures, verdict


def _speed(workload: str, runs: Runs) -> Iterator[tuple[Any, ...]]:
    seconds = {contender: _median(each, "seconds") for contender, each in runs.items()}
    floor = f"{seconds.pop('floor'):.2f}" if "floor" in seconds else ""
    sb3 = min((taken for contender, taken in seconds.items() if contender.startswith("sb3")), default=None)
    for contender, taken in seconds.items():
        ratio = sb3 and sb3 / taken
        target, verdict = SB3_TARGETS.get(contender, {}).get(workload), ""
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
    for rival, limit in START_UP_LIMITS.items():
        if "lab" in runs and rival in runs:
            ours, theirs = (_median(runs[contender], "process_seconds") for contender in ("lab", rival))
            judged = min(len(runs["lab"]), len(runs[rival])) >= RUNS_TO_JUDGE_SPEED
            verdict = _verdict(f"≤ {limit}", ours <= limit * theirs) if judged else ""
            yield (
                f"{runs['lab'][0]['frames']:,}",
                f"{ours:.2f}",
                rival,
                f"{theirs:.2f}",
                f"{ours / theirs:.2f}",
                verdict,
            )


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
