"""Which policy each session starts from, and going on without it."""

import logging
import shutil

import pytest

import lab
from tests.experiment.support import policy_bytes, skip_analysis, tiny


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Too few frames for an update, so a session ends with the policy that it began with."""
    skip_analysis(monkeypatch)
    return lambda values=None, **options: lab.train(
        values and tiny({"env.max_frame": 10} | values), data_dir=tmp_path, workers=1, **options
    )


def policies(result):
    return [policy_bytes(result.folder, unit=f"t0_s{each.session}") for each in result.sessions]


def test_each_session_starts_from_the_one_of_its_number_and_a_lone_one_from_the_best(train, caplog):
    source = train({"meta.max_session": 3})
    theirs, best = policies(source), max(source.sessions, key=lambda each: each.eval_mean).session
    assert len(set(theirs)) == 3
    for expected in ([0, 1, 2], [0, 1], [best], [0, 1, 2, 0]):
        assert "share" not in caplog.text
        warm = train({"agent.warm_start": str(source.folder), "meta.seed": 1, "meta.max_session": len(expected)})
        assert [theirs.index(each) for each in policies(warm)] == expected
    assert "4 sessions share the 3" in caplog.text


def test_saved_specs_keep_each_source_and_resuming_needs_none(train, tmp_path):
    source = train({"meta.max_session": 2})
    theirs, warm = policies(source), train({"agent.warm_start": "latest", "meta.seed": 1, "meta.max_session": 2})
    for name, expected in (("tiny", theirs), ("tiny_t0_s1", theirs[1:])):
        assert policies(lab.train(warm.folder / f"{name}_spec.json", data_dir=tmp_path, workers=1)) == expected
    shutil.rmtree(source.folder)
    result = train(resume=warm, settings=["env.max_frame=20", "meta.max_session=3"])
    assert [each.status for each in result.sessions] == ["done", "done", "failed"]
    assert "there is no policy file" in result.failed[0].error
    assert "tiny_t0_s1_best" in lab.load_spec(warm.folder / "tiny_t0_s1_spec.json").agent.warm_start


def test_a_hogwild_run_resumes_when_its_source_is_gone(train, caplog):
    caplog.set_level(logging.INFO, "lab")
    source = train({"meta.seed": 1})
    theirs = policies(source)
    warm = train({"agent.warm_start": "latest", "meta.distributed": "synced", "meta.max_session": 2})
    shutil.rmtree(source.folder)
    (session,) = train(resume=warm, settings=["env.max_frame=20"]).sessions
    assert (session.status, session.frames, session.exact_resume) == ("done", 20, False)
    assert policies(warm) == theirs and "Hogwild's workers interleave" in caplog.text
