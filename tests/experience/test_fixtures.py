"""Files written by the real tools, against answers computed from what was handed to those tools."""

import json

import numpy as np
import pytest

from lab.experience import load, save
from lab.experience.saving import FORMATS
from lab.experience.tree import leaves
from tests.experience.helpers import FIXTURES, run_json

CASES = sorted(path.parent.name for path in FIXTURES.glob("*/expected.json") if "conflicting" not in path.parent.name)
SHAPES = {
    "worldmodels_rollouts": {"observation": (16, 16, 3)},
    "worldmodels_gzip": {"observation": (64, 64, 3)},
    "worldmodels_latent_stats": {"action": (3,)},
}
EXACT = ("episodes", "steps", "episode_lengths", "terminated", "truncated", "observation", "action")


def expected_of(case):
    return json.loads((FIXTURES / case / "expected.json").read_text())


def assert_matches(info, expected):
    for key in (*EXACT, "has_final_observation", "records", "outcomes"):
        if key in expected:
            assert info[key] == expected[key], key
    returns = expected["episode_returns"]
    assert info["episode_returns"] == (returns and pytest.approx(returns, abs=1e-4))
    for key in ("first_observation", "first_action", "last_action"):
        tolerance = expected.get("pixel_tolerance", 1e-6) if key == "first_observation" else 1e-6
        assert leaves(info[key]).keys() == leaves(expected[key]).keys()
        for path, value in leaves(expected[key]).items():
            assert np.shape(leaves(info[key])[path]) == np.shape(value)
            np.testing.assert_allclose(leaves(info[key])[path], value, atol=tolerance, rtol=0)


@pytest.mark.parametrize("case", CASES)
def test_info_matches_the_expected_answers(case, capsys):
    shapes = [f"--shape={name}={','.join(map(str, shape))}" for name, shape in SHAPES.get(case, {}).items()]
    status, info = run_json(capsys, "info", FIXTURES / case, *shapes)
    assert (status, info["warnings"]) == (0, [])
    assert_matches(info, expected_of(case))
    assert run_json(capsys, "validate", FIXTURES / case, *shapes)[1]["valid"]


@pytest.mark.parametrize("case", ["tfagents_conflicting_specs", "ilc_hdf5_vector", "ilc_hdf5_images"])
def test_each_file_loads_alone(case, capsys):
    for name, expected in expected_of(case)["files"].items():
        tolerance = {"pixel_tolerance": expected_of(case).get("pixel_tolerance", 1e-6)}
        assert_matches(run_json(capsys, "info", FIXTURES / case / name)[1], expected | tolerance)


def test_conflicting_schemas_name_the_field_and_both_files(capsys):
    status, output = run_json(capsys, "info", FIXTURES / "tfagents_conflicting_specs")
    assert status == 2
    assert all(word in output["error"] for word in ("observation", "a.tfrecord", "b.tfrecord"))


def test_missing_shapes_are_said_and_not_guessed():
    rollouts = load(FIXTURES / "worldmodels_rollouts")
    assert rollouts.schema.observation.shape == (768,)
    assert "--shape observation=" in rollouts.notes[0]
    latents = load(FIXTURES / "worldmodels_latent_stats")
    assert [len(episode) for episode in latents] == [1, 1]
    assert "whole episode" in latents.notes[1]


def test_infos_and_time_stamps_are_read():
    assert load(FIXTURES / "tfagents_dict")[0].infos["log_probability"].shape == (7,)
    run = load(FIXTURES / "ilc_raw_vector")[0]
    np.testing.assert_allclose(run.infos["unfiltered_reward"], 2 * run.rewards, rtol=1e-6)
    assert load(FIXTURES / "ilc_raw_images")[0].timestamps.tolist() == [950, 1000, 1050, 1100, 1150]


@pytest.mark.parametrize("case", CASES)
def test_every_case_converts_to_every_format(case, tmp_path):
    dataset, expected = load(FIXTURES / case, shapes=SHAPES.get(case, {})), expected_of(case)
    for to in FORMATS:
        save(dataset, tmp_path / to, to)
        converted = list(load(tmp_path / to))
        assert [len(episode) for episode in converted] == expected["episode_lengths"], to
        if expected["episode_returns"]:
            returns = [episode.total_reward for episode in converted]
            assert returns == pytest.approx(expected["episode_returns"], abs=1e-4), to
    assert load(tmp_path / "minari").fingerprint == dataset.fingerprint
