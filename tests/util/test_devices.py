import pytest
import torch

import lab
from lab.util.devices import choose_device, device_slot
from tests.experiment.support import tiny


def test_sessions_are_dealt_round_the_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    slots = [device_slot(trial, session, max_session=2, offset=1) for trial in (0, 1) for session in (0, 1)]
    assert [choose_device("auto", slot, True) for slot in slots] == ["cuda:1", "cuda:2", "cuda:0", "cuda:1"]


@pytest.mark.parametrize(("wanted", "worthwhile"), [(False, True), ("auto", False)])
def test_cuda_is_left_alone_unless_asked_for(monkeypatch, wanted, worthwhile):
    monkeypatch.delattr(torch, "cuda")
    assert choose_device(wanted, 0, worthwhile) == "cpu"


def test_the_fall_back_is_stated(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device(True, 0, False) == "cpu"
    assert "running on the CPU" in caplog.text


@pytest.mark.parametrize(
    ("built_for", "gpus", "chosen"),
    [
        (["sm_75", "sm_80"], [(6, 1), (8, 9)], "cuda:1"),
        (["sm_86", "sm_90a"], [(8, 0), (12, 0)], "cpu"),
        (["sm_90", "compute_90"], [(12, 0)], "cuda:0"),
        (["sm_100"], [(10, 3)], "cuda:0"),
        (["gfx942"], [(9, 4)], "cuda:0"),
    ],
)
def test_only_gpus_that_torch_has_kernels_for_are_taken(monkeypatch, caplog, built_for, gpus, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)
    monkeypatch.setattr(torch.cuda, "get_device_capability", gpus.__getitem__)
    assert choose_device("auto", 0, True) == chosen
    assert ("has no kernels" in caplog.text) == (chosen == "cpu")


def test_a_dry_run_takes_no_gpu(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(
        "lab.agent.training.assembly.choose_device", lambda *given: chosen.append(choose_device(*given)) or "cpu"
    )
    lab.check(tiny({"agent.net.gpu": True}))
    assert set(chosen) == {"cpu"}
