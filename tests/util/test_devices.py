import pytest
import torch

from lab.util.devices import choose_device, device_slot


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
