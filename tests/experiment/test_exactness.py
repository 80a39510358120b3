"""What a resume takes, what it refuses, and when it may call itself exact."""

import signal
import sys

import pytest

import lab
from lab.runtime.checkpoint import read_state, write_state
from tests.experiment.session.test_session import Scripted
from tests.experiment.support import DQN, outcome, skip_analysis, tiny

RESUME = "model/tiny_t0_s0_resume.safetensors"
SCHEDULE = {"name": "LinearToZero", "frame": 100}


@pytest.fixture
def train(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    return lambda spec=None, **options: lab.train(spec, data_dir=tmp_path, workers=1, trust=True, **options)


@pytest.mark.parametrize("path", ["agent.memory.max_size", "agent.net.lr_scheduler_spec.frame"])
def test_a_setting_that_merely_equals_the_budget_is_refused_by_name(train, path):
    spec = tiny({"env.max_frame": 100, "agent.memory.max_size": 100, "agent.net.lr_scheduler_spec": SCHEDULE}, DQN)
    first = train(spec)
    for given in (None, spec):
        with pytest.raises(lab.InputError, match=f"{path} cannot change"):
            train(given, resume=first, settings=["env.max_frame=2e2", f"{path}=2e2"])


def test_an_edited_spec_cannot_move_the_replay_with_the_budget(train):
    first = train(tiny({"env.max_frame": 100, "agent.memory.max_size": 100}, DQN))
    with pytest.raises(lab.InputError, match="max_size cannot change"):
        train(tiny({"env.max_frame": 200, "agent.memory.max_size": 200}, DQN), resume=first)


def test_another_source_is_refused_but_the_same_words_may_be_repeated(train):
    spec, same = tiny({"env.max_frame": 10}), ["agent.warm_start=latest"]
    train(spec)
    warm = train(spec, settings=same)
    assert not train(spec, resume=warm, settings=same).failed
    with pytest.raises(lab.InputError, match="warm_start cannot change"):
        train(resume=warm, settings=["agent.warm_start=elsewhere"])


def stop_at(frame):
    return [lambda row: signal.raise_signal(signal.SIGINT) if row["frame"] == frame else None]


def test_a_mistaken_extension_can_be_taken_back_to_the_work_done(train):
    first = train(tiny({"env.max_frame": 100}))
    with pytest.raises(KeyboardInterrupt):
        train(resume=first, settings=["env.max_frame=3e9", "meta.max_session=9"], callbacks=stop_at(200))
    with pytest.raises(lab.InputError, match="max_frame can only grow from the 200 reached"):
        train(resume=first, settings=["env.max_frame=199"])
    for budget in (200, 300):
        result = train(resume=first, settings={"env.max_frame": budget, "meta.max_session": 1})
        assert [(each.status, each.frames) for each in result.sessions] == [("done", budget)]
    assert outcome(first.folder) == outcome(train(tiny()).folder)


def test_a_search_can_be_cut_back_to_the_trials_that_it_has_proposed(train, tmp_path):
    values = {"search": {"agent.algorithm.gamma__grid_search": [0.8, 0.9]}, "env.max_frame": 60, "meta.max_trial": 99}
    with pytest.raises(KeyboardInterrupt) as stop:
        lab.search(tiny(values), data_dir=tmp_path, workers=1, callbacks=stop_at(50))
    with pytest.raises(lab.InputError, match="max_trial can only grow from the 2 reached"):
        lab.search(resume=stop.value.result, settings=["meta.max_trial=1"], workers=1)
    assert len(lab.search(resume=stop.value.result, settings=["meta.max_trial=2"], workers=1).sessions) == 4


def test_a_checkpoint_that_lacks_a_part_or_has_an_unknown_one_is_refused(train):
    folder = train(tiny({"env.max_frame": 60})).folder
    before, whole = outcome(folder), (folder / RESUME).read_bytes()
    for keys, part in [
        ((), "best"),
        (("stages", 0), "view"),
        (("best",), "score"),
        (("random",), "torch"),
        (("journal",), "recent"),
        (("journal", "curves"), "train"),
    ]:
        for cause in (f"lacks '{part}'", "unknown part 'stray'"):
            holder = state = read_state(folder / RESUME)
            for key in keys:
                holder = holder[key]
            holder.pop(part) if "lacks" in cause else holder.update(stray=1)
            write_state(folder / RESUME, state)
            assert cause in train(resume=folder, settings=["env.max_frame=100"]).failed[0].error
            assert outcome(folder) == before
            (folder / RESUME).write_bytes(whole)


class SavesMore(Scripted):
    def state_dict(self):
        return super().state_dict() | {"streak": 0}


class FindsItCannotBeSaved(Scripted):
    def state_dict(self):
        self.exact_resume = not self.steps
        return super().state_dict()


@pytest.fixture
def run_stage(train, monkeypatch):
    def run(stage, **options):
        monkeypatch.setattr("lab.experiment.session.stages._build", lambda *_: [stage])
        return train(tiny({"meta.final_eval_episodes": 0, "env.max_frame": stage.budget}), **options)

    return run


def test_a_checkpoint_from_before_a_part_was_saved_loads_but_is_not_exact(run_stage, caplog):
    (session,) = run_stage(SavesMore([1.0] * 9), resume=run_stage(Scripted([1.0] * 5))).sessions
    assert (session.status, session.frames, session.exact_resume) == ("done", 9, False)
    assert "older than streak" in caplog.text


def test_a_flag_that_a_stage_clears_while_saving_is_in_that_checkpoint(run_stage):
    first = run_stage(FindsItCannotBeSaved([1.0] * 5))
    assert not run_stage(Scripted([1.0] * 9), resume=first).sessions[0].exact_resume


OWN_CODE = {
    "own_algorithm": "from lab.agent.algorithms.ppo import PPO\nclass Mine(PPO): pass\n",
    "own_net": "import torch\nclass Mine(torch.nn.Linear):\n  def __init__(self, shape): super().__init__(*shape, 4)\n",
    "own_wrapper": "import gymnasium\nclass Mine(gymnasium.Wrapper): pass\n",
    "own_env": "from own_helper import LIMIT\nfrom tests.toy_envs import Counter\nclass Mine(Counter): pass\n",
    "own_helper": "LIMIT = 3\n",
}


def test_edits_to_the_users_code_are_named_on_resuming(train, tmp_path, monkeypatch, caplog):
    monkeypatch.syspath_prepend(tmp_path)
    for name, source in OWN_CODE.items():
        (tmp_path / f"{name}.py").write_text(source)
    env = {"name": "own_env:Mine", "wrappers": ["own_wrapper:Mine"], "max_frame": 10}
    first = train(
        tiny({"agent.algorithm.name": "own_algorithm:Mine", "agent.net": {"type": "own_net:Mine"}, "env": env})
    )
    assert train(resume=first, settings=["env.max_frame=20"]).sessions[0].exact_resume and "edited" not in caplog.text
    for name, source in OWN_CODE.items():
        (tmp_path / f"{name}.py").write_text(source + "edited = True\n")
        del sys.modules[name]
    assert not train(resume=first, settings=["env.max_frame=30"]).sessions[0].exact_resume
    assert f"the code in {', '.join(sorted(OWN_CODE))} was edited" in caplog.text
    assert "own_helper" in (first.folder / "log/tiny_t0_s0.log").read_text()
    for name in OWN_CODE:
        del sys.modules[name]
