"""Time the lab against its release and its peers, in one run, taking turns. docs/benchmarks.md gives the method.

python benchmarks/speed.py                                     # every workload against its target's rival, and start-up
python benchmarks/speed.py --contenders lab lab-torch sb3      # against Stable-Baselines3
python benchmarks/speed.py sac_pendulum_64 --contenders lab lab-torch sb3 sbx rltools --repeats 5
python benchmarks/speed.py ppo_cartpole --checks start-up flatness
python benchmarks/speed.py --report data/speed_2026_01_31_120000.jsonl

The exit status is 1 if a run failed or a target was missed. Pinning to cores needs Linux.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.speed_parts.launch import measure
from benchmarks.speed_parts.peers import CLASS_NAMES, CONTRIBUTED
from benchmarks.speed_parts.report import MISSED, report
from benchmarks.speed_parts.targets import SB3_TARGETS, START_UP_WORKLOADS, TARGETS, usual_contenders
from benchmarks.speed_parts.workloads import (
    Spec,
    length,
    read_workloads,
    remembers,
    scaled,
    sees_images,
    with_length,
    with_meta,
)
from lab.util.errors import LabError

CONTENDERS = ("lab", "release", "lab-torch", "sb3", "sb3-subproc", "sbx", "rltools")
RELEASE = "4c147a7"
START_UP_FRAMES = 1000


class Run(NamedTuple):
    check: str  # "warm-up" fills the caches of compiled code, and is not reported
    workload: str
    contender: str
    spec: Spec


def main() -> int:
    options = parse_options()
    if options.report:
        records, failed = [json.loads(line) for file in options.report for line in file.read_text().splitlines()], False
    else:
        records, failed = carry_out(plan(options), options)
    print(tables := report(records))
    return int(failed or MISSED in tables)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="*", help="names in the workloads file; default: all")
    add("--file", type=Path, default=Path(__file__).with_name("workloads.yaml"), help="the workloads file")
    add("--contenders", nargs="+", choices=CONTENDERS, help="default: those that each workload's target names")
    add("--checks", nargs="+", choices=["speed", "start-up", "flatness"], help="default: speed, and two start-ups")
    add("--release", default=RELEASE, metavar="COMMIT", help="what the contender `release` runs")
    add("--repeats", type=int, default=3, help="runs of each contender, with seeds 0, 1, 2, ...")
    add("--first-seed", type=int, default=0, help="start from this seed, to add repeats to an earlier --out")
    add("--fraction", type=float, default=1.0, help="shorten every workload, for a quick look")
    add("--out", type=Path, default=Path(time.strftime("data/speed_%Y_%m_%d_%H%M%S.jsonl")), help="a line for each run")
    add("--report", nargs="+", type=Path, metavar="FILE", help="run nothing; print the tables for earlier --out files")
    options = parser.parse_args()
    specs = read_workloads(options.file)
    if unknown := [name for name in options.workloads if name not in specs]:
        parser.error(f"{options.file} has no workload {unknown[0]}; it has {', '.join(specs)}")
    if options.repeats < 1 or not options.fraction > 0:
        parser.error("--repeats and --fraction must be positive")
    chosen = {*options.workloads, *(TARGETS[name].workload for name in options.workloads if name in TARGETS)}
    options.specs = {name: scaled(spec, options.fraction) for name, spec in specs.items() if name in (chosen or specs)}
    return options


def plan(options: argparse.Namespace) -> Iterator[Run]:
    """List the runs, a whole round of workloads and contenders at a time, so that stopping early leaves fair ratios."""
    one_round = [run for name, spec in options.specs.items() for run in timed_runs(name, spec, options)]
    # The lab has one library of kernels, and the release one for each algorithm.
    compiling = [run for run in one_round if run.contender in ("lab", "release") and not sees_images(run.spec)]
    kinds = {run.contender == "release" and run.spec["agent"]["algorithm"]["name"]: run for run in compiling}
    yield from (Run("warm-up", run.workload, run.contender, brief(run.spec)) for run in kinds.values())
    for name, spec in options.specs.items():
        if Run("speed", name, "lab", spec) in one_round and not (name in TARGETS and TARGETS[name].workload):
            yield Run("speed", name, "floor", spec)
    for seed in range(options.first_seed, options.first_seed + options.repeats):
        yield from (run._replace(spec=with_meta(run.spec, seed=seed)) for run in one_round)
    if "flatness" in (options.checks or ()):
        yield from (Run("flatness", name, "flatness", scaled(spec, 10)) for name, spec in options.specs.items())


def timed_runs(name: str, spec: Spec, options: argparse.Namespace) -> Iterator[Run]:
    checks = options.checks or (["speed", "start-up"] if name in START_UP_WORKLOADS else ["speed"])
    contenders = [each for each in options.contenders or usual_contenders(name) if enters(each, name, spec)]
    if "speed" in checks:
        yield from (Run("speed", name, each, spec) for each in contenders)
    if "start-up" in checks:
        yield from (
            Run("start-up", name, each, brief(spec)) for each in contenders if each in ("lab", "release", "sb3")
        )
    if "start-up" in checks and "release" in contenders:
        yield from (Run("cold start-up", name, each, brief(spec)) for each in ("lab", "release"))


def enters(contender: str, workload: str, spec: Spec) -> bool:
    """Say whether a contender has anything to show on a workload."""
    algorithm, memory = spec["agent"]["algorithm"], spec["agent"].get("memory")
    if contender == "lab-torch":
        return workload in SB3_TARGETS["lab-torch"] or workload not in SB3_TARGETS["lab"]
    if remembers(spec) or algorithm["name"] in CONTRIBUTED:
        return contender in ("lab", "sb3")
    if contender in ("lab", "release"):
        return True
    if algorithm["name"] not in CLASS_NAMES or (workload in TARGETS and workload not in SB3_TARGETS["lab"]):
        return False
    if contender == "rltools":  # it cannot begin to learn with less than a batch
        return algorithm["name"] == "SoftActorCritic" and algorithm["training_start_step"] >= memory["batch_size"]
    return {"sbx": not sees_images(spec), "sb3-subproc": sees_images(spec)}.get(contender, True)


def brief(spec: Spec) -> Spec:
    """SB3 always finishes a rollout, so the budget is rounded up to whole ones for both."""
    rollout = spec["agent"]["algorithm"].get("time_horizon", 1) * spec["env"].get("num_envs", 1)
    return with_meta(with_length(spec, math.ceil(START_UP_FRAMES / rollout) * rollout), final_eval_episodes=0)


def carry_out(runs: Iterator[Run], options: argparse.Namespace) -> tuple[list[dict], bool]:
    """Make each run, appending its record to `--out` at once. Return the records, and whether any run failed."""
    records, failed, out = [], False, options.out
    out.parent.mkdir(parents=True, exist_ok=True)
    print(f"Recording to {out}", file=sys.stderr)
    for check, workload, contender, spec in runs:
        try:
            result = measure(contender, spec, options.release, cold=check == "cold start-up")
        except LabError as error:
            print(f"{workload}: {error}", file=sys.stderr)
            failed = True
            continue
        except KeyboardInterrupt:
            return records, True
        record = {"check": check, "workload": workload, "contender": contender, "seed": spec["meta"]["seed"]}
        records.append(record | {"frames": length(spec), "fraction": options.fraction} | result)
        with out.open("a") as file:
            print(json.dumps(records[-1]), file=file)
        print(
            f"{check} {workload} {contender}: {result['seconds']:.2f} s of {result['process_seconds']:.2f}",
            file=sys.stderr,
        )
    return records, failed


if __name__ == "__main__":
    sys.exit(main())
