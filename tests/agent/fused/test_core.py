"""The shared core against autograd."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from lab.agent.fused.core.compiling import compiled
from lab.agent.fused.core.network import BLOCK, Network, backward, forward
from lab.agent.fused.mirror import mirror_network, workspace

ACTIVATIONS = [nn.ReLU, nn.LeakyReLU, nn.Tanh, nn.Sigmoid, nn.SELU, nn.SiLU]
WIDTHS = st.sampled_from([1, 3, 4, 7, 16, 17, 35, 48, 64, 115])


def run_forward(network: Network, count: int) -> None:
    forward(network, count)


def run_backward(network: Network, count: int, to_inputs: bool) -> None:
    backward(network, count, to_inputs)


def passes(network: Network, count: int, gradient: np.ndarray) -> None:
    compiled(run_forward)(network, count)
    for to_inputs in (False, True):
        network.output_gradient[:, :count] = gradient.T
        compiled(run_backward)(network, count, to_inputs)


@st.composite
def chains(draw) -> nn.Sequential:
    torch.manual_seed(draw(st.integers(0, 999)))
    modules, width = [], draw(WIDTHS)
    for hidden in draw(st.lists(WIDTHS, max_size=3)):
        modules.append(nn.Linear(width, hidden, bias=draw(st.booleans())))
        if hidden > 3 and draw(st.booleans()):
            modules.append(nn.LayerNorm(hidden))
            for parameter in modules[-1].parameters():
                nn.init.normal_(parameter)
        modules += [kind() for kind in draw(st.lists(st.sampled_from(ACTIVATIONS), max_size=2))]
        width = hidden
    return nn.Sequential(*modules, nn.Linear(width, draw(WIDTHS)))


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(chains(), st.sampled_from([1, 2, 15, 16, 36, BLOCK]))
def test_passes_match_autograd(chain, count):
    inputs = torch.randn(count, chain[0].in_features, requires_grad=True)
    outputs = chain(inputs)
    outputs.backward(gradient := torch.randn_like(outputs))
    expected = [parameter.grad.clone() for parameter in chain.parameters()]
    chain.zero_grad(set_to_none=False)

    network = mirror_network(chain, workspace(inputs.shape[1]))
    network.inputs[:] = network.output_gradient[:] = np.nan  # what earlier batches left must not matter
    network.inputs[:, :count] = inputs.detach().T
    passes(network, count, gradient.numpy())

    found = [network.outputs[:, :count].T, network.input_gradient[:, :count].T, *(p.grad for p in chain.parameters())]
    for ours, theirs in zip(found, [outputs.detach(), inputs.grad, *expected], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * max(1, theirs.abs().max().item()))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_everywhere_and_keep_nans(activation):
    sizes = np.logspace(-20, 30, 100 * BLOCK // 2)
    points = np.concatenate([np.linspace(-20, 20, 100 * BLOCK), sizes, -sizes, np.full(BLOCK, np.nan)])
    points = points.astype(np.float32).reshape(-1, BLOCK)
    network = mirror_network([activation()], workspace(len(points)))
    network.inputs[:] = points
    compiled(run_forward)(network, BLOCK)
    np.testing.assert_allclose(network.outputs, activation()(torch.tensor(points).double()), rtol=5e-7, atol=2e-7)


def test_results_do_not_depend_on_alignment():
    torch.manual_seed(0)
    chain = nn.Sequential(nn.Linear(35, 67), nn.LayerNorm(67), nn.Tanh(), nn.Linear(67, 3))
    rng = np.random.default_rng(0)
    inputs, gradient, results = rng.normal(size=(35, BLOCK)), rng.normal(size=(50, 3)), set()
    for shift in range(5):
        for parameter in chain.parameters():
            moved = torch.zeros(2, parameter.numel() + shift)[:, shift:]
            parameter.data = moved[0].view_as(parameter).copy_(parameter.data)
            parameter.grad = moved[1].view_as(parameter)
        network = mirror_network(chain, workspace(35))
        network.inputs[:] = inputs
        passes(network, 50, gradient)
        results.add(b"".join(parameter.grad.numpy().tobytes() for parameter in chain.parameters()))
    assert len(results) == 1
