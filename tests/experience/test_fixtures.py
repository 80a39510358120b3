"""Files written by the real tools, against answers computed from what was handed to those tools."""

import json

import numpy as np
import pytest

from lab.experience import load, save
from lab.experience.formats.tfrecord import examples
from lab.experience.saving import FORMATS
from lab.util.trees import leaves
from tests.experience.helpers import FIXTURES, run_json

CASES = sorted(path.parent.name for path in FIXTURES.glob("*/expected.json") if "conflicting" not in path.parent.name)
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
    status, info = run_json(capsys, "info", FIXTURES / case)
    assert (status, len(info["warnings"])) == (0, case.startswith("worldmodels"))
    assert_matches(info, expected_of(case))
    assert run_json(capsys, "validate", FIXTURES / case)[1]["valid"]


@pytest.mark.parametrize("case", ["tfagents_conflicting_specs", "ilc_hdf5_vector", "ilc_hdf5_images"])
def test_each_file_loads_alone(case, capsys):
    for name, expected in expected_of(case)["files"].items():
        tolerance = {"pixel_tolerance": expected_of(case).get("pixel_tolerance", 1e-6)}
        assert_matches(run_json(capsys, "info", FIXTURES / case / name)[1], expected | tolerance)


def test_conflicting_schemas_name_the_field_and_both_files(capsys):
    status, output = run_json(capsys, "info", FIXTURES / "tfagents_conflicting_specs")
    assert status == 2
    assert all(word in output["error"] for word in ("observation", "a.tfrecord", "b.tfrecord"))


def test_guessed_shapes_are_said_and_give_way_to_the_option(capsys):
    assert "--shape observation=16,16,3" in load(FIXTURES / "worldmodels_rollouts").notes[0]
    info = run_json(capsys, "info", FIXTURES / "worldmodels_rollouts", "--shape", "observation=8,32,3")[1]
    assert (info["observation"]["shape"], info["warnings"]) == ([8, 32, 3], [])
    latents = load(FIXTURES / "worldmodels_latent_stats", shapes={"action": (6,)})
    assert ([len(episode) for episode in latents], latents.notes) == ([10, 10], [])


def test_latents_with_a_record_for_each_step_are_not_divided(tmp_path):
    sizes = {"action": 2, "mu": 32, "logvar": 32}
    columns = {name: np.zeros((5, size), np.float32) for name, size in sizes.items()}
    (tmp_path / "episode0.tfrecord").write_bytes(examples.encode(columns))
    assert load(tmp_path)[0].actions.shape == (5, 2)
    assert "features are flat" in load(tmp_path).notes[0]


def test_infos_and_time_stamps_are_read():
    assert load(FIXTURES / "tfagents_dict")[0].infos["log_probability"].shape == (7,)
    run = load(FIXTURES / "ilc_raw_vector")[0]
    np.testing.assert_allclose(run.infos["unfiltered_reward"], 2 * run.rewards, rtol=1e-6)
    assert load(FIXTURES / "ilc_raw_images")[0].timestamps.tolist() == [950, 1000, 1050, 1100, 1150]


@pytest.mark.parametrize("case", CASES)
def test_every_case_converts_to_every_format(case, tmp_path):
    dataset, expected = load(FIXTURES / case), expected_of(case)
    for to in FORMATS:
        save(dataset, tmp_path / to, to)
        converted = list(load(tmp_path / to))
        assert [len(episode) for episode in converted] == expected["episode_lengths"], to
        if expected["episode_returns"]:
            returns = [episode.total_reward for episode in converted]
            assert returns == pytest.approx(expected["episode_returns"], abs=1e-4), to
    assert load(tmp_path / "minari").fingerprint == dataset.fingerprint
