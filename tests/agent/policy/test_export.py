import numpy as np
import pytest
import torch
from torch import nn

from lab.agent.policy.export import export_onnx
from lab.agent.policy.trained import Policy
from lab.util.errors import LabError
from tests.agent.helpers import assert_export_matches, quick_agent, trained


def policy_with(net):
    stage = trained(quick_agent("PPO", net=net), {"name": "Pendulum-v1"}, 16)
    return Policy.from_state(stage.policy_state(), trust=True)


@pytest.mark.parametrize(
    "net",
    [
        {"batch_norm": True, "batch_renorm": True},
        {"hid_layers_activation": "RReLU", "actor_init_std": 1},
        {"type": "RecurrentNet", "cell_type": "LSTM", "bidirectional": True, "batch_renorm": True, "seq_len": 2},
    ],
)
def test_a_model_takes_any_batch(net, tmp_path):
    assert_export_matches(policy_with(net), list(np.random.default_rng(0).random((3, 3), np.float32)), tmp_path)


class Sized(nn.Module):
    def __init__(self, input_shape):
        super().__init__()

    def forward(self, batch):
        return batch.reshape(len(batch), -1)


class TwoFaced(Sized):
    def forward(self, batch):
        return -batch if torch.compiler.is_compiling() else batch


class Special(Sized):
    def forward(self, batch):
        return torch.special.airy_ai(batch)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("Sized", "only batches of 2"), ("TwoFaced", "would not act as"), ("Special", "as ONNX: .*airy_ai")],
)
def test_a_model_that_is_wrong_is_not_written(kind, message, tmp_path):
    with pytest.raises(LabError, match=message):
        export_onnx(policy_with({"type": f"{__name__}:{kind}", "actor_init_std": 1}), tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
