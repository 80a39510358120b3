"""Score and time the offline algorithms on data recorded here, beside d3rlpy. docs/scores.md gives the method.

python benchmarks/offline.py                   # every part
python benchmarks/offline.py expert mixed      # our scores
python benchmarks/offline.py d3rlpy            # its scores on the mixed data
python benchmarks/offline.py speed             # seconds per gradient step; needs a quiet machine

Experts, data and finished runs are kept in the work folder, so a run that was cut short goes on where it stopped.
The exit status is 1 if a target was missed.
"""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import lab
from benchmarks.offline_parts.data import acting, references
from benchmarks.offline_parts.judging import mean_return, step_times
from benchmarks.offline_parts.launch import Peer
from benchmarks.offline_parts.report import MISSED, report
from lab.agent.policy.trained import Policy
from lab.experiment.schema import Spec
from lab.experiment.session.plan import session_seed
from lab.experiment.session.stages import open_stages
from lab.runtime.stage import StageContext
from lab.util.machine import limit_threads
from lab.util.paths import cache_folder

PARTS = ("expert", "mixed", "d3rlpy", "speed")
ON_EXPERT_DATA = ("bc_cartpole", "bc_pendulum", "bc_hopper")
ON_MIXED_DATA = ("cql_pendulum", "iql_pendulum", "td3bc_pendulum", "cql_cartpole", "bc_pendulum", "bc_cartpole")
LIBRARIES = {"expert": ["lab"], "mixed": ["lab"], "d3rlpy": ["d3rlpy"], "speed": ["lab", "d3rlpy"]}


class Run(NamedTuple):
    job: str  # "score" or "speed"
    library: str
    data: str  # "expert" or "mixed"
    name: str  # of a spec in specs/offline
    seed: int


def main() -> int:
    options = parse_options()
    limit_threads(1)
    options.work.mkdir(parents=True, exist_ok=True)
    journal = options.work / "results.jsonl"
    earlier = [json.loads(line) for line in journal.read_text().splitlines()] if journal.is_file() else []
    records = {}
    with closing(Peer(options.work / "d3rlpy.log")) as peer:
        for run in plan(options):
            spec = spec_of(run, options.work)
            identity = run._asdict() | {"spec": essentials(spec)}
            record = next((each for each in reversed(earlier) if identity.items() <= each.items()), None)
            if record is None or run.job == "speed" or options.again:
                record = identity | measure(run, spec, peer, options.work)
                with journal.open("a") as file:
                    file.write(json.dumps(record) + "\n")
            print(*run, {key: record[key] for key in record.keys() - identity.keys()}, file=sys.stderr)
            records[run] = record
    print(tables := report(list(records.values())))
    return int(MISSED in tables)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--specs", nargs="+", choices=sorted({*ON_EXPERT_DATA, *ON_MIXED_DATA}), help="only these")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--work", type=Path, default=cache_folder() / "offline-benchmark", help="the work folder")
    parser.add_argument("--again", action="store_true", help="repeat finished runs, as after a change to the code")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    return options


def plan(options: argparse.Namespace) -> Iterator[Run]:
    for part in options.parts or PARTS:
        job, seeds = ("speed", options.seeds[:1]) if part == "speed" else ("score", options.seeds)
        data, names = ("expert", ON_EXPERT_DATA) if part == "expert" else ("mixed", ON_MIXED_DATA)
        for name in (name for name in names if name in (options.specs or names)):
            yield from (Run(job, library, data, name, seed) for seed in seeds for library in LIBRARIES[part])


def spec_of(run: Run, work: Path) -> Spec:
    """Return the shipped spec on the run's data, with its seed."""
    spec = lab.load_spec(f"specs/offline/{run.name.partition('_')[2]}.yaml", run.name)
    references(spec.env.name, work)
    settings = {
        "dataset.path": str(work.absolute() / spec.env.name / run.data),
        "meta": {"seed": run.seed},
    }
    all_episodes = {"dataset.validation_split": 0} if run.data == "mixed" else {}  # as d3rlpy has them
    return spec.with_values(settings | all_episodes)


def essentials(spec: Spec) -> dict[str, Any]:
    """Return what a run's result depends on."""
    whole = spec.to_dict()
    env = spec.env.model_dump(include={"name", "reward_scale"}, exclude_none=True)
    return {"agent": whole["agent"], "dataset": whole["dataset"], "env": env}


def measure(run: Run, spec: Spec, peer: Peer, work: Path) -> dict[str, Any]:
    result = peer.ask(run.job, spec.to_dict()) if run.library == "d3rlpy" else measure_ours(run.job, spec)
    return result | references(spec.env.name, work)


def measure_ours(job: str, spec: Spec) -> dict[str, float]:
    """Run the stage that `train` would, without a session's tables and graphs."""
    with open_stages(spec, StageContext(seed=session_seed(spec.meta))) as (stage,):
        stage.begin()
        if job == "speed":
            return step_times(lambda count: stage.advance(stage.position + count, math.inf))
        stage.advance(spec.budget, math.inf)
        return {"return": mean_return(spec.env.name, acting(Policy.from_state(stage.policy_state())))}


if __name__ == "__main__":
    sys.exit(main())
