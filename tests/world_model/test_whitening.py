"""A resumed search means what it meant, though another CPU may give eigenvectors of the other sign."""

import numpy as np
import pytest

import lab
from lab.world_model.stages.controller import ControllerStage
from tests.experiment.support import outcome, skip_analysis
from tests.world_model.toys import tiny


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.chdir(tmp_path)


def flip_whitening(monkeypatch):
    def eigh(matrix, eigh=np.linalg.eigh):
        values, vectors = eigh(matrix)
        return values, -vectors if np.array_equal(matrix, matrix.astype(np.float32)) and matrix[0, 1] else vectors

    monkeypatch.setattr(np.linalg, "eigh", eigh)  # CMA-ES's own covariance is left alone: it is diagonal, or float64


def test_a_resume_keeps_the_whitening_that_it_began_with(monkeypatch):
    whole, part = (lab.train(tiny({"env.max_frame": frames}), workers=1).folder for frames in (130, 70))
    flip_whitening(monkeypatch)
    (session,) = lab.train(resume=part, settings={"env.max_frame": 130}, workers=1, trust=True).sessions
    assert session.exact_resume
    assert outcome(part) == outcome(whole)


@pytest.mark.parametrize("change", [None, "another CPU", "no policy"])
def test_a_checkpoint_without_it_is_exact_only_if_its_policy_confirms_it(change, monkeypatch):
    with monkeypatch.context() as patch:
        save = ControllerStage.state_dict
        patch.setattr(ControllerStage, "state_dict", lambda stage: without_axes(save(stage)))
        folder = lab.train(tiny(), workers=1).folder
    if change == "another CPU":
        flip_whitening(monkeypatch)
    if change == "no policy":
        next(folder.glob("model/*_latest.safetensors")).unlink()
    (session,) = lab.train(resume=folder, settings={"env.max_frame": 150}, workers=1, trust=True).sessions
    assert (session.status, session.exact_resume) == ("done", change is None)
    assert ("lacks the controller's whitening" in next(folder.glob("log/*_s0.log")).read_text()) == bool(change)


def without_axes(state):
    del state["search"]["axes"]
    return state
