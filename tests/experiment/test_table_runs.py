"""Training on tables and on data in memory, and the scale of their rewards."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import lab
from docs.examples.reservoir import Reservoir
from lab.spec.overrides import with_values
from lab.util.errors import InputError
from tests.experiment.support import DQN, policy_bytes, skip_analysis, tiny

COLUMNS = {"observation": ["Price (EUR)", "hour", "water"], "action": "order", "reward": "euros", "episode": "day"}
ORDERS = ["idle", "pump", "generate"]
RESERVOIR = {"env.name": "docs.examples.reservoir:Reservoir", "dataset.categories": {"order": ORDERS}}


def logs():
    """Pumping earns 2,000 and nothing else earns anything."""
    rng = np.random.default_rng(0)
    seen = {"Price (EUR)": rng.uniform(0, 99, 240).round(2), "hour": np.arange(240) % 24, "water": 50_000}
    orders = rng.choice(ORDERS, 240)
    return pd.DataFrame({"day": range(240), **seen, "order": orders, "euros": 2000 * (orders == "pump")})


def spec(values=None):
    agent = {"algorithm": {"name": "IQL"}, "net": {"hid_layers": [8], "optim_spec": {"lr": 0.03}}}
    dataset = {"path": "log.csv", "columns": COLUMNS, "max_step": 10}
    meta = {"seed": 0, "engine": "torch", "log_frequency": 100, "final_eval_episodes": 0}
    return with_values({"name": "table", "agent": agent, "dataset": dataset, "meta": meta}, values or {})


def train(*arguments, **options):
    result = lab.train(*arguments, workers=1, **options)
    assert not result.failed
    return result.folder


def saved_dataset(folder):
    return json.loads((folder / "table_spec.json").read_text())["dataset"]


@pytest.fixture(autouse=True)
def beside_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_analysis(monkeypatch)
    logs().to_csv("log.csv")


def test_a_policy_learns_in_the_environments_terms_and_answers_in_the_datas_units(caplog):
    folder = train(spec(RESERVOIR | {"dataset.max_step": 150}))
    policy, (observation, _) = lab.load_policy(folder), Reservoir().reset(seed=0)
    observation["water"][:] = 50_000
    assert saved_dataset(folder)["reward_scale"] == 0.0005 and "dataset.reward_scale is 0.0005" in caplog.text
    assert policy.act(observation) == ORDERS.index("pump")
    assert policy.q_values(observation) == pytest.approx([0, 2000, 0], abs=200)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"dataset.categories": None}, "List its labels in the environment's order"),
        ({"dataset.columns.observation": ["hour", "water"]}, "do not fill"),
        ({"dataset.columns.observation": ["hour", "water", "day"]}, "'day' is named after none of its parts"),
    ],
)
def test_a_table_is_not_fitted_to_an_environment_by_guessing(values, message):
    with pytest.raises(InputError, match=message):
        lab.check(spec(RESERVOIR | values))


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ({}, 0.0005),
        ({"dataset.reward_scale": 1}, 1),
        ({"dataset.columns.reward": "hour"}, 1),
        ({"agent.algorithm.name": "BC"}, None),
        ({"search": {"dataset.reward_scale__grid_search": [1, 2]}, "meta.search_objective.metric": "estimate"}, None),
        (RESERVOIR | {"env.normalize_reward": False}, None),
        ({"env.name": "Pendulum-v1", "dataset.columns.action": "Price (EUR)", "dataset.action_clipping": [0, 2]}, None),
        ({"dataset.fingerprint": "as a saved spec has"}, None),
    ],
)
def test_rewards_are_scaled_only_where_that_is_left_open_and_needed(values, scale):
    assert lab.check(spec(values)).dataset.reward_scale == scale


def test_a_warm_start_keeps_the_scale():
    source = str(train(spec({"dataset.reward_scale": 0.25})))
    assert lab.check(spec({"agent.warm_start": source})).dataset.reward_scale == 0.25


def test_a_replay_is_filled_from_a_table_as_it_is():
    dataset = {"path": "log.csv", "columns": COLUMNS}
    assert lab.check(tiny({"dataset": dataset} | RESERVOIR, DQN)).dataset.reward_scale is None


def test_a_tables_notice_is_one_warning_and_is_in_the_sessions_log(caplog):
    folder, notice = train(spec()), "no column says how episodes end"
    assert caplog.text.count(notice) == 1 and notice in (folder / "log/table_t0_s0.log").read_text()


def test_the_spec_that_began_a_run_resumes_it_with_what_was_settled():
    whole, begun = train(spec({"dataset.max_step": 20})), train(spec())
    assert saved_dataset(begun)["categories"] == {"order": sorted(ORDERS)}
    train(spec({"dataset.max_step": 20}), resume=begun)
    assert policy_bytes(begun) == policy_bytes(whole)


@pytest.mark.parametrize("is_read", [False, True], ids=["dataframe", "Dataset"])
def test_data_in_memory_trains_as_its_file_does_and_moves_with_the_run(is_read, tmp_path):
    def given(frame):
        data = lab.experience.load(frame, columns=COLUMNS) if is_read else frame
        return {"dataset.path": data} | ({"dataset.columns": None} if is_read else {})

    whole, begun = train(spec({"dataset.max_step": 20})), train(spec(), settings=given(logs()))
    with pytest.raises(InputError, match="has changed since the run began"):
        train(spec(given(logs()[1:])), resume=begun)
    train(spec(given(logs()) | {"dataset.max_step": 15}), resume=begun)
    moved = shutil.move(begun, tmp_path / "moved")
    train(resume=moved, settings={"dataset.max_step": 20})
    assert policy_bytes(moved) == policy_bytes(whole)
