"""`eval_env`, baselines, metrics, saved evaluations and snapshots, in whole runs."""

import json
import sys
from statistics import fmean

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import lab
from lab.env.actors import FunctionActor
from lab.env.info_metrics import pool_metrics
from lab.experience.spaces import space_from_json
from lab.experiment.search.objective import Objective
from lab.maths.statistics import mean_interval
from lab.results.evaluations import Baseline, pool_baselines
from lab.spec.trust import import_paths
from lab.util.errors import InputError
from lab.util.paths import Prepath
from tests.experiment import held_out_envs
from tests.experiment.support import cli, outcome, policy_bytes, skip_analysis, spec_file, table, tiny

ENVS = "tests.experiment.held_out_envs"
MARKET = {
    "env.name": f"{ENVS}:Market",
    "env.max_frame": 100,
    "env.info_metrics": ["is_success", "year", "luck", "loss"],
}
HELD_OUT = MARKET | {"eval_env.kwargs.year": 100, "meta.final_eval_episodes": 6}


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    skip_analysis(monkeypatch)


def train(values, **options):
    return lab.train(tiny(values), workers=1, **options)


def years(returns):
    return {each // 100 * 100 for each in returns}


def test_every_evaluation_is_in_eval_env_and_training_is_not():
    result = train(HELD_OUT | {"meta.rigorous_eval": 2, "meta.eval_frequency": 50})
    (session,) = result.sessions
    assert years([*session.eval_returns, session.best_score]) == {100} and session.recent_return < 100
    assert years(lab.evaluate(result, trust=True).returns) == {100}
    assert years(lab.record(result, episodes=2, trust=True).returns) == {0}
    by_table = {name: set(lab.load_results(curves=name)["year"]) for name in ("train", "eval")}
    assert by_table == {"train": {0}, "eval": {100}}
    assert policy_bytes(result.folder) == policy_bytes(train(MARKET).folder)


def test_eval_takes_another_eval_env_and_keeps_what_it_found():
    folder = train(HELD_OUT).folder
    lab.write_report(folder)
    for _ in range(2):
        ran = cli(f"eval@{folder}", "--trust", "--json", "-s", "eval_env.kwargs.year=300")
    assert years(ran.json["returns"]) == {300} and ran.json["metrics"]["year"] == 300
    (saved,) = folder.glob("info/*_evaluation_*.json")
    assert json.loads(saved.read_text())["returns"] == ran.json["returns"]
    assert "kwargs.year=300" in (folder / "report.html").read_text()
    shadowed = cli(f"eval@{folder}", "--trust", "-s", "env.kwargs.year=300")
    assert "eval_env.kwargs.year is set" in shadowed.err and "with kwargs.year=100" in shadowed.out
    assert "observation space" in cli(f"eval@{folder}", "--trust", "-s", "eval_env.kwargs.width=2").err


def test_a_folder_that_cannot_be_written_still_evaluates(monkeypatch, caplog):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    result = train({"env.max_frame": 40})
    monkeypatch.setattr("lab.util.files.atomic_path", refuse)
    assert len(lab.evaluate(result, episodes=2).returns) == 2
    assert "is not kept" in caplog.text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"eval_env.kwargs.width": 2}, "eval_env: its observation space is"),
        ({"eval_env.kwargs.yaer": 2}, "eval_env: env: .* could not be made"),
        ({"eval_env.max_tt": 2}, "eval_env.max_tt: unknown key"),
        ({"eval_env.normalize_obs": True}, "eval_env: normalize_obs has no bearing"),
        ({"meta.baselines.rule": f"{ENVS}:overbid"}, "meta.baselines.rule returned 2"),
        ({"meta.baselines.rule": f"{ENVS}:nothing"}, "meta.baselines: .* has no 'nothing'"),
        ({"meta.baselines.rule": f"{ENVS}:wait", "meta.final_eval_episodes": 0}, "final_eval_episodes"),
        ({"meta.snapshot_frequency": 1, "env.max_frame": 1e6}, "at least 100"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(values, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(MARKET | values)
    assert not list(tmp_path.glob("data/*"))


def test_code_in_eval_env_and_baselines_needs_trust(tmp_path):
    (tmp_path / "held_rules.py").write_text("def push(observation):\n    return 1\n")
    folder = train({"env.max_frame": 40, "meta.baselines.record": "held_rules:push"}).folder
    del sys.modules["held_rules"]
    ran = cli(f"eval@{folder}", "--json", "--episodes", 1)
    assert ran.json["baselines"] == {} and "--trust" in ran.err and "held_rules" not in sys.modules
    assert "held_rules:push" in cli(f"train@{folder}").err
    assert list(import_paths({"meta.baselines.kwargs": "a:b", "meta": {"baselines": {"c:d": "e:f"}}})) == ["a:b", "e:f"]
    folder = train({"env.max_frame": 40, "eval_env.wrappers": ["gymnasium.wrappers:FlattenObservation"]}).folder
    assert "names code to import" in cli(f"eval@{folder}").err


def test_baselines_play_the_same_episodes(tmp_path):
    rules = {"wait": f"{ENVS}:wait", "lucky": f"{ENVS}:buy_if_lucky"}
    spec = spec_file(tmp_path, HELD_OUT | {"meta.baselines": rules, "env.num_envs": 2})
    ran = cli(spec, "train", "--json", "--workers", 1).json
    (session,) = ran["sessions"]
    luck = np.array(session["eval_returns"]) % 1
    lucky = 100 + luck + 5 * (luck > 0.5)
    assert ran["baselines"] == pytest.approx({"wait": 100 + luck.mean(), "lucky": lucky.mean()})
    interval = stats.ttest_rel(session["eval_returns"], lucky).confidence_interval()
    assert [ran["comparisons"]["lucky"][end] for end in ("low", "high")] == pytest.approx(interval, abs=1e-4)
    assert session["metrics"] == pytest.approx(
        {"is_success": fmean(luck > 0.5), "year": 100, "luck": luck.mean(), "loss": 7}
    )
    assert "Baseline lucky" in cli(spec, "train@latest", "--workers", 1).out
    assert "<h2>Baselines" in lab.write_report(ran["folder"]).read_text()
    row = lab.load_results().iloc[0]
    assert (row["year"], row["baselines.wait"]) == (100, ran["baselines"]["wait"])
    found = lab.evaluate(ran["folder"], trust=True)
    assert lab.evaluate(held_out_envs.wait, spec=spec).returns == found.comparisons["wait"].returns


def test_eval_plays_a_baseline_that_was_added_to_the_spec_since(tmp_path):
    train(MARKET)
    spec = spec_file(tmp_path, MARKET | {"meta.baselines.wait": f"{ENVS}:wait"})
    assert cli(spec, "eval", "--json").json["baselines"] == {"wait": lab.evaluate(held_out_envs.wait, spec=spec).mean}


def test_an_onnx_file_names_its_spaces_and_run():
    import onnxruntime

    result = train({"env.max_frame": 40, "meta.snapshot_frequency": 20})
    metadata = onnxruntime.InferenceSession(lab.export(result, checkpoint=20)).get_modelmeta().custom_metadata_map
    expected = {"run": result.folder.name, "session": "tiny_t0_s0", "checkpoint": "20", "env": "CartPole-v1"}
    assert metadata.items() >= expected.items()
    env = lab.make_env("CartPole-v1")
    for key in ("observation_space", "action_space"):
        assert space_from_json(json.loads(metadata[key], parse_constant=pytest.fail)) == getattr(env, key)


def test_the_train_table_has_each_metrics_mean_since_the_last_row():
    luck = np.loadtxt(train(MARKET).folder / "info/tiny_t0_s0_episodes.csv", delimiter=",", skiprows=1, usecols=2) % 1
    rows = lab.load_results(curves="train")
    assert list(rows["luck"]) == pytest.approx(luck.reshape(2, 10).mean(1))
    assert list(rows["is_success"]) == pytest.approx((luck > 0.5).reshape(2, 10).mean(1))
    assert list(rows["info_loss"]) == [7, 7] and 7 not in set(rows["loss"])


def test_episodes_rows_and_sessions_that_never_claim_success_have_failed():
    spec = lab.load_spec(tiny(MARKET | {"meta.log_frequency": 5, "meta.search_objective.metric": "is_success"}))
    result, objective = lab.train(spec, workers=1), Objective(spec)
    rows = lab.load_results(curves="train")
    won = rows["luck"] > 0.5
    assert list(rows["is_success"][won.argmax() :]) == list(won[won.argmax() :])
    session = Prepath.parse(result.folder).for_trial(0).for_session(0)
    assert objective.of_session(result.sessions[0], session) == won.mean() < 1
    assert (objective.of_trial([1.0, None]), objective.of_trial([None])) == (0.5, None)
    assert pool_metrics([{"is_success": 1, "cost": 4}, {}]) == {"is_success": 0.5, "cost": 4}


def test_the_summary_suggests_trust_only_to_commands_that_need_it(tmp_path):
    values = {"env.max_frame": 40, "meta.baselines.rule": f"{ENVS}:wait"}
    enjoy, evaluate = cli(spec_file(tmp_path, values), "train", "--workers=1").out.splitlines()[-2:]
    assert "--trust" not in enjoy and evaluate.endswith("--trust")
    values = {"env.max_frame": 40, "meta.trackers": [{"name": "tests.experiment.own_trackers:Lines", "path": "lines"}]}
    assert "eval@" in (out := cli(spec_file(tmp_path, values), "train", "--workers=1").out) and "--trust" not in out


def test_metrics_resume_exactly_between_rows():
    stopped = train(MARKET | {"env.max_frame": 72})
    lab.train(resume=stopped, settings={"env.max_frame": 100}, workers=1, trust=True)
    assert table(stopped.folder) == table(train(MARKET).folder)


def test_a_function_is_recorded():
    recording = lab.record(held_out_envs.buy_if_lucky, spec=tiny(HELD_OUT), episodes=4)
    for episode in lab.experience.load(recording.out):
        assert set(episode.actions) == {episode.observations[0, 0] > 0.5}
    with pytest.raises(InputError, match="give spec="):
        lab.evaluate(held_out_envs.wait)


def test_a_function_acts_in_nested_spaces(caplog):
    space = spaces.Dict(kind=spaces.Discrete(3), force=spaces.Box(-1, 1, (1,)))
    actor = FunctionActor(lambda seen: {"kind": seen["hour"], "force": seen["x"][0]}, space)
    actions = actor.act_batch({"hour": np.array([0, 2]), "x": np.array([[0.5], [3.0]])}, None, np.ones(2, bool))
    assert (actions["kind"].tolist(), actions["force"].tolist()) == ([0, 2], [[0.5], [1.0]])
    assert "clipped" in caplog.text
    for hour, x in ((0.5, 0.0), (3, 0.0), (0, np.nan)):
        with pytest.raises(InputError, match="not an action"):
            actor.act_batch({"hour": np.array([hour]), "x": np.array([[x]])}, None, np.ones(1, bool))


@pytest.mark.parametrize("count", [2, 3, 10, 100_000])
def test_the_interval_of_a_mean_is_students(count):
    values = np.random.default_rng(count).normal(size=count)
    assert mean_interval(values) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), rel=1e-3)
    assert mean_interval(values[:1]) is None


def test_three_sessions_give_an_interval_over_sessions():
    sessions = [{"rule": Baseline.of([0, 0], [lead, lead])} for lead in (1.0, 2.0, 6.0)]
    pooled = pool_baselines(sessions)["rule"]
    assert (pooled.over, pooled.difference, (pooled.low, pooled.high)) == ("sessions", 3, mean_interval([1, 2, 6]))
    assert pool_baselines(sessions[:2])["rule"].over == "episodes"


SEARCH = HELD_OUT | {
    "env.kwargs.sensitivity": 0,
    "env.max_frame": 10,
    "search.agent.algorithm.gamma__grid_search": [0.5, 0.9],
}


def test_a_new_searchs_trials_share_their_episodes_and_its_confirmation_has_others():
    confirmation = {"meta.search_confirmation": {"trials": 1, "sessions": 1}}
    result = lab.search(tiny(SEARCH | confirmation | {"meta.search_objective.metric": "luck"}), workers=1)
    first, second = (session.eval_returns for session in result.sessions)
    assert first == second and result.best["score"] == pytest.approx(fmean(first) - 100)
    assert result.best["confirmed_score"] != result.best["score"]


def test_a_search_from_before_eval_seed_keeps_each_trials_own_episodes():
    folder = lab.search(tiny(SEARCH), workers=1).folder
    saved = json.loads((folder / "tiny_spec.json").read_text())
    del saved["meta"]["eval_seed"]
    (folder / "tiny_spec.json").write_text(json.dumps(saved))
    first, second = lab.search(tiny(SEARCH | {"env.max_frame": 20}), resume=folder, workers=1).sessions
    assert first.eval_returns != second.eval_returns


def test_an_offline_run_may_have_only_an_eval_env():
    data = lab.record("random", spec=tiny(MARKET), episodes=3).out
    env = {"name": f"{ENVS}:Market", "kwargs": {"year": 100}}
    spec = {"agent": {"algorithm": {"name": "BC"}}, "dataset": {"path": data, "max_step": 4}, "eval_env": env}
    (session,) = lab.train(spec, settings={"meta.engine": "torch"}, workers=1).sessions
    assert years(session.eval_returns) == {100}


def test_snapshots_are_the_policies_at_their_frames_and_change_nothing():
    values = {"env.num_envs": 2, "env.max_frame": 200}
    folder = train(values | {"meta.snapshot_frequency": 65}).folder
    assert outcome(folder) == outcome(train(values).folder)
    shorter = train(values | {"env.max_frame": 130})
    assert policy_bytes(folder, "130") == policy_bytes(shorter.folder) != policy_bytes(folder, "65")
    evaluated = cli(f"eval@{folder}", "--checkpoint", "1.3e2", "--json").json
    assert evaluated["returns"] == lab.evaluate(shorter, checkpoint="latest").returns
    assert lab.evaluate(folder / "model/tiny_t0_s0_130.safetensors").checkpoint == "130"
    assert lab.load_policy(folder, 195).act(np.zeros(4)) in (0, 1)
    warm = train(values | {"agent.warm_start": str(folder / "model/tiny_t0_s0_130.safetensors")})
    assert not warm.failed and policy_bytes(warm.folder) != policy_bytes(folder)
    assert "the nearest are 65, 130, 195" in cli(f"eval@{folder}", "--checkpoint", 100).err


def test_snapshots_past_the_checkpoint_of_a_killed_run_are_dropped_or_taken_again():
    values = {"env.max_frame": 300, "meta.snapshot_frequency": 50}
    whole = train(values).folder
    crashed = train(values, callbacks=[lambda row: 1 / (row["frame"] - 250) > 1])  # its checkpoint is of frame 0
    assert crashed.failed and policy_bytes(crashed.folder, "250")
    lab.train(resume=crashed, settings={"env.max_frame": 300, "meta.snapshot_frequency": 100}, workers=1)
    kept = {path.stem.rpartition("_")[2]: path.read_bytes() for path in crashed.folder.glob("model/*0.safetensors")}
    assert kept == {frame: policy_bytes(whole, frame) for frame in ("100", "200", "300")}
