import datetime
import enum
import json
import math

import pytest

import lab
from lab.experiment.schema import Spec
from lab.experiment.search.space import Space, trial_spec
from lab.spec.kwargs import as_plain_json
from lab.util.errors import InputError
from tests.experiment.support import skip_analysis, tiny
from tests.toy_envs import Counter

GIVEN = {
    "goal": (1, (2, math.inf)),
    "prizes": {1: 0.5, (0, 1): [{None: ()}]},
    "walls": {(0, 0), (1, 1)},
    "low": -math.inf,
    "period": [datetime.date(2020, 1, 31), datetime.datetime(2021, 1, 1, 12, 30)],
}


class Picky(Counter):
    """Pays only for arguments that are as they were given."""

    def __init__(self, **given):
        super().__init__(limit=1)
        self.prize = float(given.get("goal") == (3, 3)) + given.get("prizes", {}).get(1, 0)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.prize, *rest


def test_each_kind_of_kwargs_comes_back_from_json():
    wrappers = [{"name": "a:B", "kwargs": GIVEN}]
    own = {"agent.net": {"type": "a:B", "kwargs": GIVEN}, "env.kwargs": GIVEN, "env.wrappers": wrappers}
    spec = lab.load_spec(tiny(own | {"eval_env": {"kwargs": GIVEN, "wrappers": wrappers}}))
    again = Spec.model_validate(json.loads(json.dumps(spec.to_dict())))
    blocks = [again.agent.net, again.env, *again.env.wrappers, again.evaluation_env, *again.evaluation_env.wrappers]
    assert [block.kwargs for block in blocks] == [GIVEN] * 5


def test_eval_and_resume_get_what_training_got(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    spec = tiny({"env.name": Picky, "env.kwargs": {"prizes": {1: 10}}, "env.max_frame": 4})
    run = lab.train(spec, settings={"env.kwargs.goal": (3, 3)}, data_dir=tmp_path, workers=1)
    assert lab.fork(run, spec=spec, settings={"env.max_frame": 6}, data_dir=tmp_path).sessions[0].eval_mean == 11
    assert lab.evaluate(run, episodes=1, trust=True).returns == [11]
    assert lab.evaluate(run, episodes=1, trust=True, settings={"env.kwargs.goal.0": 2}).returns == [10]
    longer = lab.train(spec, resume=run, settings={"env.max_frame": 8}, workers=1)
    assert longer.sessions[0].eval_mean == 11

    for path in run.folder.glob("*_spec.json"):  # as the first release saved them
        path.write_text(json.dumps(as_plain_json(json.loads(path.read_text()))))
    assert lab.train(spec, resume=run, settings={"env.max_frame": 12}, workers=1).sessions[0].frames == 12


@pytest.mark.parametrize(
    "block",
    [
        {"env.kwargs.given__choice": [GIVEN]},
        {"env": {"kwargs": {"given__grid_search": (GIVEN,)}}},
        {"env.kwargs__choice": [{"given": GIVEN}]},
        {"env": [{"kwargs": {"given__choice": [GIVEN]}}]},
    ],
    ids=["dotted", "nested", "whole", "listed"],
)
def test_a_searched_choice_comes_back_from_json(block):
    spec = Spec.model_validate(json.loads(json.dumps(lab.load_spec(tiny() | {"search": block}).to_dict())))
    [dimension] = Space(spec).dimensions
    assert trial_spec(spec, {dimension.path: dimension.arguments[0]}).env.kwargs["given"] == GIVEN


def test_trials_get_the_choices_as_they_were_given(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    spec = tiny({"env.name": Picky, "env.max_frame": 4, "meta.search_confirmation.trials": 0})
    spec["search"] = {"env.kwargs.goal__grid_search": [[3, 3], (3, 3)]}
    run = lab.search(spec, data_dir=tmp_path, workers=1)
    assert [session.eval_mean for session in run.sessions] == [0, 1]
    assert lab.evaluate(run, episodes=1, trust=True).returns == [1]


def test_choices_given_as_settings_are_saved_with_their_types(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    spec = tiny({"env.name": Picky, "env.max_frame": 4, "meta.search_confirmation.trials": 0})
    settings = {"search.env.kwargs__grid_search": ({"walls": {1}}, {"goal": (3, 3)})}
    run = lab.search(spec, settings=settings, data_dir=tmp_path, workers=1)
    assert [session.eval_mean for session in run.sessions] == [0, 1]
    saved = json.loads((run.folder / "tiny_spec.json").read_text())["provenance"]["settings"]
    assert saved == {"search.env.kwargs__grid_search": [{"walls": [1, "$set"]}, {"goal": [3, 3, "$tuple"]}]}


def test_a_search_that_saved_its_tuples_as_lists_goes_on_with_lists(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    spec = tiny({"env.name": Picky, "env.max_frame": 4, "meta.search_confirmation.trials": 0})
    run = lab.search(spec | {"search": {"env.kwargs.goal__choice": [[3, 3]]}}, data_dir=tmp_path, workers=1)
    spec["search"] = {"env.kwargs.goal__choice": [(3, 3)]}
    longer = lab.search(spec, resume=run, settings={"meta.max_trial": 2}, workers=1)
    assert [session.eval_mean for session in longer.sessions] == [0, 0]


def test_what_comes_back_as_plain_data_trains_with_a_warning(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    spec = tiny({"env.name": Picky, "env.kwargs": {"level": enum.Enum("Level", "EASY").EASY}, "env.max_frame": 4})
    with pytest.warns(UserWarning, match="holds a Level, which is saved as 1"):
        assert lab.train(spec, data_dir=tmp_path, workers=1).sessions[0].status == "done"


@pytest.mark.parametrize(("value", "message"), [(object(), "has no JSON form"), ([1, "$dict"], "does not make a dict")])
@pytest.mark.parametrize("block", ["env", "eval_env"])
def test_what_would_not_come_back_is_refused(block, value, message, tmp_path):
    with pytest.raises(InputError, match=message):
        lab.train(tiny({"env.name": Picky}), settings={f"{block}.kwargs.start": value}, data_dir=tmp_path)
    assert not list(tmp_path.iterdir())
