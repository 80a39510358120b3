"""Whole commands on specs that have a dataset."""

import json
import shutil

import numpy as np
import pytest

import lab
from lab.spec.overrides import with_values
from lab.util.errors import InputError
from tests.agent.offline_helpers import play, saved
from tests.experiment.support import DQN, cli, contents, outcome, skip_analysis, table, tiny

CARTPOLE = {"name": "CartPole-v1", "max_t": 20}


def offline(values=None):
    spec = {
        "name": "offline",
        "agent": {"algorithm": {"name": "BC"}, "net": {"hid_layers": [8]}},
        "dataset": {"path": "episodes", "max_step": 20},
        "meta": {"seed": 0, "log_frequency": 5, "final_eval_episodes": 2},
    }
    return with_values(spec, values or {})


def train(*arguments, **options):
    result = lab.train(*arguments, workers=1, **options)
    assert not result.failed
    return result


def saved_spec(folder, unit=""):
    return json.loads((folder / f"offline{unit}_spec.json").read_text())


@pytest.fixture(autouse=True)
def beside_a_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(play(CARTPOLE, 5), tmp_path)


@pytest.fixture
def quick(monkeypatch):
    skip_analysis(monkeypatch)


def test_the_summary_counts_steps_and_offers_only_what_needs_no_environment(tmp_path, quick):
    (tmp_path / "offline.json").write_text(json.dumps(offline()))
    summary = cli("offline.json", "train").out
    assert "20 steps in" in summary and "export@" in summary and "eval@" not in summary


def test_every_mode_works_on_a_run_with_no_environment(tmp_path):
    (tmp_path / "offline.json").write_text(json.dumps(offline()))
    trained = cli("offline.json", "train", "--json", "--workers", 1)
    assert trained.status == 0, trained.err
    (session,), folder = trained.json["sessions"], tmp_path / trained.json["folder"]
    assert (session["status"], session["frames"], session["eval_mean"]) == ("done", 20, None)
    assert [row["opt_step"] for row in table(folder)] == ["5", "10", "15", "20"]
    assert all(float(row["val_loss"]) > 0 for row in table(folder))
    assert outcome(folder)["best"] == outcome(folder)["latest"]
    assert (folder / "report.html").is_file()

    shutil.rmtree(tmp_path / "episodes")
    assert lab.load_policy(folder).act(np.zeros(4)) in (0, 1)
    assert cli(f"export@{folder}").status == 0
    refused = cli(f"eval@{folder}")
    assert (refused.status, "--set env.name=" in refused.err) == (2, True)
    assert len(cli(f"eval@{folder}", "-s", "env.name=CartPole-v1", "--json").json["returns"]) == 10


@pytest.mark.usefixtures("quick")
def test_an_environment_only_evaluates_and_chooses_the_best_policy():
    result = train(offline({"env": CARTPOLE, "meta.rigorous_eval": 2, "meta.eval_frequency": 5}))
    scores = [float(row["total_reward"]) for row in table(result.folder, "session_df_eval")]
    assert (len(scores), result.sessions[0].best_score, len(result.sessions[0].eval_returns)) == (4, max(scores), 2)
    assert table(result.folder) == table(train(offline({"meta.rigorous_eval": 2})).folder)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (offline({"env.name": "Acrobot-v1"}), r"does not fit.*float32\[4\] in the data, but float32\[6\] in env"),
        (offline({"agent.algorithm.name": "TD3+BC"}), "TD3BC needs Box.*These can: BehaviourCloning, CQL, IQL"),
        (offline({"dataset.path": "nowhere"}), "dataset.path: there is nothing at .*nowhere"),
        (offline({"dataset.max_step": None}), "needs dataset.path, and dataset.max_step"),
        (offline({"dataset.action_clipping": [-1, 1]}), "needs Box actions"),
        (offline({"record": {}}), "no training episodes"),
        (tiny({"dataset.path": "episodes"}), "PPO has no replay to fill"),
        (tiny({"dataset.path": "episodes", "dataset.max_step": 5}, DQN), "DQN learns online, so max_step"),
        (tiny({"dataset.path": "episodes", "env.name": "Acrobot-v1"}, DQN), "does not fit"),
        (tiny({"env": None}), "env: is required"),
    ],
)
def test_check_catches(spec, message, tmp_path):
    with pytest.raises(InputError, match=message):
        lab.check(spec)
    assert not (tmp_path / "data").exists()


@pytest.mark.usefixtures("quick")
def test_a_run_is_extended_from_another_folder_and_after_its_data_has_moved(tmp_path, monkeypatch):
    cql = {"agent.algorithm.name": "CQL", "env": CARTPOLE}
    straight, folder = train(offline(cql)).folder, train(offline(cql | {"dataset.max_step": 7})).folder
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    train(resume=folder, settings=["dataset.max_step=11"])
    train(offline(cql), resume=folder, settings=["dataset.max_step=16"])
    (tmp_path / "episodes").rename("moved")
    train(resume=folder, settings=["dataset.max_step=20", "dataset.path=moved"])
    assert outcome(folder) == outcome(straight)
    assert saved_spec(folder)["dataset"]["path"] == str(tmp_path / "elsewhere" / "moved")
    with pytest.raises(InputError, match=r"dataset\.max_step can only grow"):
        train(resume=folder, settings=["dataset.max_step=5"])


@pytest.mark.usefixtures("quick")
def test_resuming_on_changed_data_is_refused_and_a_new_run_is_warned(tmp_path, caplog):
    folder = train(offline()).folder
    assert saved_spec(folder, "_t0_s0")["dataset"]["fingerprint"] == lab.experience.load("episodes").fingerprint
    saved(play(CARTPOLE, 5, seed=9), tmp_path, force=True)
    before = contents(folder)
    with pytest.raises(InputError, match="has changed since the run began"):
        train(offline({"dataset.max_step": 30}), resume=folder)
    assert contents(folder) == before
    train(folder / "offline_spec.json")
    assert "is not the data that dataset.fingerprint was taken of" in caplog.text


@pytest.mark.usefixtures("quick")
def test_a_search_can_vary_the_data_and_minimise_the_validation_loss(tmp_path):
    other = saved(play(CARTPOLE, 5, seed=9), tmp_path / "other")
    spec = offline() | {"search": {"dataset.path__grid_search": ["episodes", other]}}
    with pytest.raises(InputError, match="only with an env to evaluate in"):
        lab.search(spec)
    objective = {"meta.search_objective": {"metric": "val_loss", "direction": "minimize"}}
    result = lab.search(spec, settings=objective, workers=1)
    losses = [float(table(result.folder, unit=f"t{trial}_s0")[-1]["val_loss"]) for trial in (0, 1)]
    assert (result.best["trial"], result.best["score"]) == (np.argmin(losses), pytest.approx(min(losses)))
    assert saved_spec(result.folder, "_t1")["dataset"]["fingerprint"] == lab.experience.load(other).fingerprint


@pytest.mark.usefixtures("quick")
def test_a_search_prunes_by_gradient_steps():
    meta = {"env": CARTPOLE, "meta.search_scheduler": {"grace_period": 10, "reduction_factor": 2}}
    spec = offline(meta) | {"search": {"agent.net.optim_spec.lr__grid_search": [1e-3, 1e-2]}}
    sessions = lab.search(spec, workers=1).sessions
    assert sorted((session.status, session.frames) for session in sessions) == [("done", 20), ("pruned", 10)]


@pytest.mark.usefixtures("quick")
def test_a_filled_replay_is_learnt_from_at_once_and_is_not_filled_again(tmp_path):
    source = train(offline({"agent.algorithm.name": "CQL"})).folder
    values = {"dataset.path": "episodes", "env.num_envs": 2, "env.normalize_obs": True, "agent.warm_start": str(source)}
    spec = tiny(values | {"env.max_frame": 100, "meta.log_frequency": 20}, DQN)
    straight, folder = train(spec).folder, train(spec, settings=["env.max_frame=40"]).folder
    assert int(table(straight)[0]["opt_step"]) > 0  # at frame 20, with a training_start_step of 50
    shutil.rmtree(tmp_path / "episodes")
    train(resume=folder, settings=["env.max_frame=100"])
    assert outcome(folder) == outcome(straight)
