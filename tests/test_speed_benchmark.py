import pytest

import lab
from benchmarks.speed_parts.floor import count_flops
from benchmarks.speed_parts.launch import ROOT
from benchmarks.speed_parts.report import report
from benchmarks.speed_parts.targets import TARGETS
from benchmarks.speed_parts.workloads import read_workloads

WORKLOADS = read_workloads(ROOT / "benchmarks/workloads.yaml")


def runs(workload, contender, *times, check="speed"):
    record = {"check": check, "workload": workload, "contender": contender, "frames": 1, "fraction": 1}
    return [record | {"engine": "fused", "seconds": each, "process_seconds": each} for each in times]


def test_every_workload_is_a_valid_spec_with_a_target():
    assert set(WORKLOADS) == set(TARGETS)
    for name in set(WORKLOADS) - {"ppo_hopper", "ppo_pong"}:  # those need extras
        lab.load_spec(WORKLOADS[name])


@pytest.mark.parametrize(
    ("workload", "rivals", "verdict"),
    [
        ("ppo_pong", runs("ppo_pong", "release", 9.1, 9.1, 1), "≥ 0.9: met"),
        ("ppo_pong", runs("ppo_pong", "release", 8.9, 8.9, 99), "≥ 0.9: MISSED"),
        ("rnd_pendulum", runs("ppo_pendulum", "lab", 5.1, 5.1, 5.1), "≥ 0.5: met"),
        ("rnd_pendulum", runs("ppo_pendulum", "lab", 4.9, 4.9, 4.9), "≥ 0.5: MISSED"),
        ("bc_64", runs("bc_64", "lab-torch", 41, 41, 41), "≥ 4, or floor ≤ 1.5: met"),
        ("bc_64", runs("bc_64", "lab-torch", 39, 39, 39) + runs("bc_64", "floor", 7), "≥ 4, or floor ≤ 1.5: met"),
        ("bc_64", runs("bc_64", "lab-torch", 39, 39, 39) + runs("bc_64", "floor", 6), "≥ 4, or floor ≤ 1.5: MISSED"),
    ],
)
def test_a_target_is_judged_on_medians(workload, rivals, verdict):
    assert report(runs(workload, "lab", 1, 10, 11) + rivals).endswith(f"| {verdict} |")


def test_the_floor_counts_the_products_of_a_whole_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = [3 * 64, 64 * 64, 64 * 1]
    per_sample = 3 * sum(layers) - layers[0]  # forward, and back to the weights and to all but the first inputs
    spec = WORKLOADS["bc_64"] | {"dataset": {"path": "recording", "max_step": 5000, "validation_split": 0}}
    assert count_flops(spec) == pytest.approx(2 * per_sample * 128 * 5000, rel=1e-4)
