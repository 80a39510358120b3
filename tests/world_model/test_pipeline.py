import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import lab
from lab.experience import Episode, load, save
from lab.experiment.session.runner import SessionRunner
from lab.runtime.checkpoint import read_state
from lab.runtime.executors import open_executor
from lab.runtime.stage import StageContext
from lab.util.errors import InputError
from lab.world_model.pipeline import world_model_stages
from lab.world_model.playing import NoRewardLimit
from lab.world_model.stages.base import IncrementalStage
from tests.experiment.support import ROOT, outcome, policy_bytes, skip_analysis, table
from tests.ray_cluster import loopback_cluster
from tests.world_model.toys import SIDE, Dot, tiny

STAGES = ("rollouts", "vision", "latents", "memory")
TWO_ROUNDS = {"agent.algorithm.rounds": 2, "agent.algorithm.buffer_megabytes": 0.005}
BOX = {"env.kwargs.continuous": True}


class Killed(BaseException):
    """Nothing catches it, so nothing is saved on the way out."""


@pytest.fixture(scope="module", autouse=True)
def small_files():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lab.world_model.stages.rollouts.FILE_BYTES", 6000)
        patch.setattr("lab.world_model.shards.STEPS_PER_DRAW", 2)
        yield


def train(data_dir, values=None, **options):
    with pytest.MonkeyPatch.context() as patch:
        skip_analysis(patch)
        spec = None if "resume" in options else tiny(values)
        folder = lab.train(spec, data_dir=data_dir, trust=True, **{"workers": 1} | options).folder
    assert outcome(folder)["status"] == "done"
    return folder


def stages_of(folder):
    return {path.stem.partition("_df_")[2] for path in folder.glob("info/*_df_*.csv")} - {"eval"}


def everything(folder):
    tables = {stage: table(folder, f"session_df_{stage}") for stage in stages_of(folder)}
    made = [*folder.glob("episodes/*/*"), *folder.glob("graph/*_picture_*")]
    return outcome(folder) | tables | {path.name: path.read_bytes() for path in made}


def model(folder):
    return read_state(next(folder.glob("model/*_latest.safetensors")))


def same(first, second):
    return all(np.array_equal(first[key], second[key]) for key in first)


@pytest.fixture(scope="module")
def one_round(tmp_path_factory):
    return lab.train(tiny(), data_dir=tmp_path_factory.mktemp("one"), workers=1).folder


@pytest.fixture(scope="module")
def two_rounds(tmp_path_factory):
    return train(tmp_path_factory.mktemp("two"), TWO_ROUNDS | BOX)


def test_each_stage_leaves_a_table_and_the_report_shows_the_pictures(one_round):
    assert stages_of(one_round) == {*STAGES, "train"}
    assert [row["opt_step"] for row in table(one_round, "session_df_vision")] == list("123456")
    assert len(load(one_round / "episodes")) == 8
    report = (one_round / "report.html").read_text()
    assert "frames above their reconstructions" in report
    assert "real rollout above the dreamed one" in report


@pytest.mark.parametrize(
    ("stage", "increment"),
    {
        **{"rollouts_1": 5, "vision_1": 4, "latents_1": 2, "memory_1": 4, "controller_1": 13},
        **{"rollouts_2": 4, "vision_2": 1, "train": 12},
    }.items(),
)
def test_killed_in_any_stage_it_resumes_to_the_same_result(two_rounds, tmp_path, stage, increment):
    increments, advance = [], IncrementalStage.advance

    def advance_and_die(self, until, deadline):
        advance(self, until, deadline=0)
        increments.append(self.name)
        if increments.count(stage) == increment:
            raise Killed

    def checkpoint_only_in_that_stage(self, attend=SessionRunner._attend_to_clock):
        if self.stage.name == stage:
            self._checkpoint()
        attend(self)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(IncrementalStage, "advance", advance_and_die)
        patch.setattr(SessionRunner, "_attend_to_clock", checkpoint_only_in_that_stage)
        train(tmp_path, TWO_ROUNDS | BOX)
    (folder,) = tmp_path.iterdir()
    saved = read_state(next(folder.glob("model/*_resume.safetensors")))["stages"][-1]
    assert (saved["done"] > 0) == (increment > 1)
    moved = folder.rename(tmp_path / "moved")
    assert everything(train(tmp_path, resume=moved)) == everything(two_rounds)


def test_a_larger_budget_goes_on_evolving_as_one_longer_run_would(tmp_path, one_round):
    folder = train(tmp_path, {"env.max_frame": 70})
    assert outcome(train(tmp_path, resume=folder, settings={"env.max_frame": 130})) == outcome(one_round)


def test_the_result_does_not_depend_on_the_workers(tmp_path, one_round, monkeypatch):
    monkeypatch.setattr("lab.experiment.scheduler.usable_cores", lambda: 2)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    opened = spy_on_executors(monkeypatch)
    assert outcome(train(tmp_path, workers=None)) == outcome(one_round)
    assert opened == [("local", 2, None)]


def test_episodes_are_played_on_a_ray_cluster_with_the_same_result(tmp_path, one_round, monkeypatch):
    opened = spy_on_executors(monkeypatch)
    with loopback_cluster() as cluster:
        assert outcome(train(tmp_path, ray_address=cluster.address)) == outcome(one_round)
    assert opened == [("ray", 1, cluster.address)]


def spy_on_executors(monkeypatch):
    opened = []
    monkeypatch.setattr(
        "lab.experiment.session.task.open_executor", lambda *given: opened.append(given) or open_executor(*given)
    )
    return opened


def test_evolution_finds_the_best_action(tmp_path):
    folder = train(tmp_path, {"env.max_frame": 900, "agent.controller.population": 8, "agent.controller.episodes": 1})
    policy, env = lab.load_policy(folder, "latest"), Dot()
    assert [policy.act(env.reset(seed=seed)[0]) for seed in range(5)] == [2] * 5


def test_whitening_gives_the_outputs_the_standard_deviation_sigma(one_round):
    spec = lab.load_spec(tiny({"agent.warm_start": str(next(one_round.glob("model/*_memory.safetensors")))}))
    (stage,) = world_model_stages(spec.agent, spec.env, StageContext(seed=0))
    scales = np.geomspace(0.5, 50, 9)
    stage.context.model["memory"]["feature_moments"] = np.diag(scales**2)
    weights = np.stack([stage._controller(each) for each in np.eye(27)])
    np.testing.assert_allclose(np.square(weights * scales[:, None]).sum(0), 1 / 9, rtol=0.02)


def test_later_rounds_add_the_controllers_rollouts(tmp_path):
    values = {"agent.controller.initial_action": [1.9], "agent.controller.sigma": 1e-6, "agent.rollouts.explore": 0}
    values |= {"agent.rollouts.action_range": [[0.0, 0.5]], "agent.rollouts.hold": 2, "env.max_frame": 10}
    folder = train(tmp_path, TWO_ROUNDS | BOX | values)
    actions = [episode.actions[:, 0] for episode in load(folder / "episodes")]
    assert all(each[0] == each[1] != each[2] and each.max() <= 0.5 for each in actions[:8])
    np.testing.assert_allclose(np.concatenate(actions[8:]), 1.9, atol=1e-3)
    assert table(folder, "session_df_latents_2")[-1]["frame"] == "16"


def test_a_policy_remembers_until_it_is_reset(two_rounds):
    policy, frame = lab.load_policy(two_rounds, "latest"), Dot().reset(seed=0)[0]
    first = [policy.act(frame).item() for _ in range(3)]
    assert len(set(first)) == 3
    policy.reset()
    assert [policy.act(frame).item() for _ in range(3)] == first


def test_eval_starts_each_episode_with_a_clear_memory(two_rounds):
    alone, together = (
        lab.evaluate(two_rounds, checkpoint="latest", episodes=4, settings={"env.num_envs": n}, trust=True)
        for n in (1, 4)
    )
    assert alone.returns == pytest.approx(together.returns, rel=1e-5)


def test_enjoy_films_it(one_round, tmp_path):
    assert lab.enjoy(one_round, episodes=1, out=tmp_path / "dot.mp4", trust=True).video.stat().st_size > 0


@pytest.mark.parametrize("values", [BOX, {"env.kwargs.masked": True}, BOX | {"agent.controller.use_memory": False}])
def test_an_exported_world_model_acts_as_the_policy_does_step_by_step(values, tmp_path):
    folder = train(tmp_path, values)
    lab.export(folder, checkpoint="latest", out=tmp_path / "dot.onnx")
    exported, policy = onnxruntime.InferenceSession(tmp_path / "dot.onnx"), lab.load_policy(folder, "latest")
    env, taken = Dot(**tiny(values)["env"].get("kwargs", {})), set()
    for seed in range(3):
        policy.reset()
        (frame, info), ended = env.reset(seed=seed), False
        state = [np.zeros((1, each.shape[1]), np.float32) for each in exported.get_inputs() if each.name == "state"]
        while not ended:
            inputs = {"observation": frame[None]} | {name: each[None] for name, each in info.items()}
            action, *state = exported.run(None, inputs | dict(zip(["state"], state, strict=False)))
            np.testing.assert_allclose(action[0], policy.act(frame, info.get("action_mask")), atol=1e-4)
            taken.add(action.item())
            frame, _, ended, _, info = env.step(action[0])
    assert len(taken) > 1


def test_reused_parts_are_not_trained_and_resuming_does_not_need_their_run(one_round, tmp_path):
    source = Path(shutil.copytree(one_round, tmp_path / "source"))
    folder = train(tmp_path, {"agent.warm_start": str(source), "env.max_frame": 70})
    shutil.rmtree(source)
    train(tmp_path, resume=folder, settings={"env.max_frame": 130})
    assert stages_of(folder) == {"train"}
    assert policy_bytes(folder) == policy_bytes(one_round)


def test_a_stages_own_file_can_be_reused_with_or_without_a_memory(one_round, tmp_path):
    values = {"agent.warm_start": str(next(one_round.glob("model/*_vision.safetensors"))), "meta.seed": 1}
    with pytest.raises(InputError, match="has no memory"):
        lab.check(tiny(values))
    remembering = train(tmp_path / "with", values | {"agent.reuse": "vision"})
    assert stages_of(remembering) == {"rollouts", "latents", "memory", "train"}
    assert same(model(remembering)["vision"], model(one_round)["vision"])
    assert not same(model(remembering)["memory"], model(one_round)["memory"])
    forgetful = model(train(tmp_path / "without", values | {"agent.controller.use_memory": False}))
    assert "memory" not in forgetful
    assert forgetful["controller"].shape == (3 + 1, 3)


def test_another_runs_rollouts_serve_as_a_dataset(one_round, tmp_path):
    folder = train(tmp_path, {"dataset.path": str(one_round / "episodes"), "agent.rollouts.episodes": 1})
    assert policy_bytes(folder) == policy_bytes(one_round)


def test_a_datasets_frames_are_made_like_the_environments(tmp_path):
    large = np.full((5, 2 * SIDE, 2 * SIDE, 3), 0.2, np.float32)
    save([Episode(large, np.array([0, 1, 2, 1, 0]), np.ones(5), False, True)], tmp_path / "big", to="d4rl")
    values = {"dataset.path": str(tmp_path / "big"), "env.max_frame": 10}
    with pytest.raises(InputError, match="cannot be made into the environment's frames"):
        lab.check(tiny(values))
    (kept,) = load(train(tmp_path, values | {"env.image_downsize": [SIDE, SIDE]}) / "episodes")
    assert np.array_equal(kept.observations, np.full((5, SIDE, SIDE), 51))
    assert kept.actions.tolist() == [0, 1, 2, 1]


def test_a_candidates_episode_is_truncated_after_so_many_frames_without_reward():
    rewards = iter([0, 0, 1, 0, 0, 0])
    env = NoRewardLimit(gym.wrappers.TransformReward(Dot(), lambda _: next(rewards)), patience=3)
    env.reset(seed=0)
    assert [env.step(1)[3] for _ in range(6)] == [False] * 5 + [True]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"env.name": "CartPole-v1"}, "env.from_pixels"),
        ({"env.wrappers": [{"name": "tests.world_model.toys:InTuple"}]}, "Dict or Tuple actions"),
        ({"env.frame_op": "stack"}, "single frames"),
        ({"agent.vision.latent_sise": 4}, "agent.vision.latent_sise.*latent_size"),
        ({"agent.controller.initial_action": [0.0]}, "Box action"),
        ({"meta.distributed": "shared"}, "meta.distributed"),
        ({"env.max_frame": None}, "env.max_frame"),
    ],
)
def test_check_names_what_cannot_work(values, message):
    with pytest.raises(InputError, match=message):
        lab.check(tiny(values))


def test_parts_and_data_that_do_not_fit_are_refused(one_round, two_rounds):
    with pytest.raises(InputError, match=r"vision in .* is not like this spec's"):
        lab.check(tiny({"agent.warm_start": str(one_round), "agent.vision.latent_size": 4}))
    with pytest.raises(InputError, match="do not lie in Discrete"):
        lab.check(tiny({"dataset.path": str(two_rounds / "episodes")}))
    with pytest.raises(InputError, match=r"dataset\.subsample cannot apply"):
        lab.check(tiny({"dataset.path": str(one_round / "episodes"), "dataset.subsample": 2}))


@pytest.mark.parametrize("name", ["cartpole_pixels", "car_racing", "car_racing_paper"])
def test_the_shipped_specs_pass_check(name):
    if name.startswith("car_racing"):
        pytest.importorskip("Box2D")
    assert lab.check(ROOT / "specs" / "world_model" / f"{name}.yaml").agent.algorithm.name == "WorldModel"
