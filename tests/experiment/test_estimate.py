"""`estimate`, on a chain whose values are known."""

import json

import numpy as np
import pandas as pd
import pytest

import lab
from lab.spec.overrides import with_values
from lab.util.errors import InputError
from tests.experiment.support import cli, skip_analysis, tiny

GAMMA, PRIZE, LENGTH = 0.9, 1000, 4
FORWARD, QUIT = 0, 1
TRUE_VALUE = PRIZE * GAMMA ** (LENGTH - 1)  # of always going forward


def chain(episodes, forward):
    """Going forward through all positions wins the prize, and quitting on the way a tenth of it."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        for position in range(LENGTH):
            action = FORWARD if rng.random() < forward else QUIT
            rows.append((episode, position, action, PRIZE / 10 if action else PRIZE * (position == LENGTH - 1)))
            if action == QUIT:
                break
    return pd.DataFrame(rows, columns=["episode", "state", "action", "reward"])


def spec(folder, table, values=None):
    table.to_csv(folder / "chain.csv")
    agent = {"algorithm": {"name": "IQL", "gamma": GAMMA}, "net": {"hid_layers": [8], "optim_spec": {"lr": 0.03}}}
    dataset = {"path": folder / "chain.csv", "max_step": 100, "validation_split": 0.25}
    meta = {"seed": 0, "log_frequency": 100}
    return with_values({"name": "chain", "agent": agent, "dataset": dataset, "meta": meta}, values or {})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return lab.train(spec(folder, chain(400, forward=0.7)), data_dir=folder, workers=1).folder


@pytest.fixture
def train(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    return lambda spec: lab.train(spec, data_dir=tmp_path, workers=1)


def test_the_command_finds_the_known_value_in_the_datas_units_and_the_report_shows_it(run):
    assert [lab.load_policy(run).act([position]) for position in range(LENGTH)] == [FORWARD] * LENGTH
    assert json.loads((run / "chain_spec.json").read_text())["dataset"]["reward_scale"] < 0.01
    found = cli(f"estimate@{run}", "--json").json
    assert found["estimate"] == pytest.approx(TRUE_VALUE, rel=0.02)
    assert found["logged"] < found["low"] < found["estimate"] < found["high"]
    assert (found["episodes"], found["held_out"], found["gamma"], found["warnings"]) == (100, True, GAMMA, [])
    assert "Estimated return" in (page := (run / "report.html").read_text()) and "100 held out" in page


def test_other_data_is_all_held_out_and_unlike_actions_get_a_warning(run, tmp_path):
    chain(40, forward=0).to_csv(tmp_path / "quitters.csv")
    ran = cli(f"estimate@{run}", "-s", f"dataset.path={tmp_path / 'quitters.csv'}")
    assert "by 40 held-out episodes" in ran.out and "Logged return:    100" in ran.out
    assert "acts unlike the data" in ran.err


def test_a_log_that_has_grown_is_not_taken_as_held_out(train, tmp_path):
    run = train(spec(tmp_path, chain(12, forward=0), {"dataset.max_step": 1}))
    chain(15, forward=0).to_csv(tmp_path / "chain.csv")
    found = lab.estimate(run, settings={"dataset.path": tmp_path / "chain.csv"})
    assert (found.episodes, found.held_out) == (15, False) and "files that the policy learnt from" in found.warnings[0]


def test_nor_is_a_moved_log_that_is_read_in_another_way(train, tmp_path):
    run = train(spec(tmp_path, chain(12, forward=0).assign(profit=1.0), {"dataset.max_step": 1}))
    moved = (tmp_path / "chain.csv").rename(tmp_path / "moved.csv")
    assert not lab.estimate(run, settings={"dataset.path": moved, "dataset.columns.reward": "profit"}).held_out


def test_with_nothing_held_out_all_episodes_are_used_with_a_warning(train, tmp_path):
    changes = {"dataset.max_step": 1, "dataset.validation_split": None, "dataset.reward_shift": 5}
    found = lab.estimate(train(spec(tmp_path, chain(12, forward=1), changes)))
    assert (found.episodes, found.held_out, found.logged) == (12, False, pytest.approx(TRUE_VALUE))
    assert found.estimate == pytest.approx(TRUE_VALUE, rel=0.02)
    assert ["no episodes were held out" in warning for warning in found.warnings] == [True]


def test_what_cannot_be_estimated_is_refused(run, train, tmp_path):
    with pytest.raises(InputError, match=r"--set dataset\.validation_split cannot change"):
        lab.estimate(run, settings={"dataset.validation_split": 0.5})
    with pytest.raises(InputError, match="no rewards"):
        lab.estimate(run, settings={"dataset.path": chain(5, 1).drop(columns="reward")})
    with pytest.raises(InputError, match="learnt from no dataset"):
        lab.estimate(train(tiny({"env.max_frame": 10})))
    searching = {"search": {"agent.algorithm.gamma__uniform": [0.5, 0.9]}, "meta.search_objective.metric": "estimate"}
    with pytest.raises(InputError, match="would not compare"):
        lab.check(spec(tmp_path, chain(5, 1), searching))


def test_a_search_prefers_the_policy_with_the_higher_estimate(tmp_path, monkeypatch):
    """Most of these logs quit, and so does a policy that only imitates them."""
    skip_analysis(monkeypatch)
    values = {"search": {"agent.algorithm.inverse_temperature__grid_search": [0, 30]}, "agent.algorithm.expectile": 0.9}
    values |= {"meta.search_objective.metric": "estimate", "dataset.max_step": 300}
    result = lab.search(spec(tmp_path, chain(1500, forward=0.4), values), data_dir=tmp_path, workers=1)
    assert [session.estimate for session in result.sessions] == pytest.approx([PRIZE / 10, TRUE_VALUE], rel=0.1)
    assert (result.best["trial"], result.best["score"]) == (1, result.sessions[1].estimate)


def test_amounts_are_judged_up_to_the_logs_time_limit(train, tmp_path):
    """Each of three steps pays 1 and the amount, so a clone's value follows from what it does."""
    amounts = np.random.default_rng(0).uniform(0, 4, 300)
    table = pd.DataFrame({"episode": np.arange(300) // 3, "state": 0, "action": amounts, "reward": 1 + amounts})
    table["truncated"] = table.index % 3 == 2
    run = train(spec(tmp_path, table, {"agent.algorithm.name": "BC", "dataset.max_step": 20}))
    reward = 1 + lab.load_policy(run).act([0]).item()
    assert lab.estimate(run).estimate == pytest.approx(reward * (1 + GAMMA + GAMMA**2), rel=0.02)
