"""The benchmark's records as Markdown tables, each figure beside its target."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

MISSED = "MISSED"
CLONING_SCORE, OFFLINE_RL_SCORE, BEHIND_PEER, SPEED_RATIO = 90, 80, 5, 1.5

Record = dict[str, Any]
Scores = dict[tuple[str, str, str], list[float]]  # each seed's, by data, spec and library


def report(records: list[Record]) -> str:
    scores: Scores = defaultdict(list)
    times: dict[str, dict[str, Record]] = defaultdict(dict)
    for each in records:
        if each["job"] == "speed":
            times[each["name"]][each["library"]] = each
        else:
            score = 100 * (each["return"] - each["random"]) / (each["expert"] - each["random"])
            scores[each["data"], each["name"], each["library"]].append(score)
    returns = {each["spec"]["env"]["name"]: [f"{each[key]:.0f}" for key in ("random", "expert")] for each in records}
    tables = [
        _table(["Environment", "Random return", "Expert return"], [[env, *both] for env, both in returns.items()]),
        _table(["Data", "Spec", "Library", "Each seed", "Mean", "Targets"], list(_score_rows(scores))),
        _table(["Spec", "Lab, ms", "d3rlpy, ms", "Ratio", "By CPU time", "Target"], list(_speed_rows(times))),
    ]
    return "\n\n".join(filter(None, tables))


def _score_rows(scores: Scores) -> Iterator[list[str]]:
    means = {key: fmean(seeds) for key, seeds in scores.items()}
    for (data, name, library), seeds in sorted(scores.items()):
        mean, targets = means[data, name, library], {}
        if library == "lab" and data == "expert":
            targets[f"reach {CLONING_SCORE}"] = mean >= CLONING_SCORE
        elif library == "lab" and not name.startswith("bc_"):
            targets[f"reach {OFFLINE_RL_SCORE}"] = mean >= OFFLINE_RL_SCORE
            if (cloned := means.get((data, f"bc_{name.partition('_')[2]}", library))) is not None:
                targets["beat cloning"] = mean > cloned
        if library == "lab" and (peer := means.get((data, name, "d3rlpy"))) is not None:
            targets[f"at most {BEHIND_PEER} behind d3rlpy"] = mean >= peer - BEHIND_PEER
        yield [data, name, library, ", ".join(f"{score:.1f}" for score in seeds), f"{mean:.1f}", _verdicts(targets)]


def _speed_rows(times: dict[str, dict[str, Record]]) -> Iterator[list[str]]:
    for name, both in times.items():
        wall, cpu = (both["d3rlpy"][clock] / both["lab"][clock] for clock in ("wall", "cpu"))
        milliseconds = (f"{1000 * both[library]['wall']:.2f}" for library in ("lab", "d3rlpy"))
        target = {f"{SPEED_RATIO} times": wall >= SPEED_RATIO}
        yield [name, *milliseconds, f"{wall:.2f}", f"{cpu:.2f}", _verdicts(target)]


def _verdicts(targets: dict[str, bool]) -> str:
    return "; ".join(f"{target}: {'met' if met else MISSED}" for target, met in targets.items())


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]) if rows else ""
