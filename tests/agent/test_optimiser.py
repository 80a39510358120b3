"""Optimisers and targets whose parameters overlap."""

import copy

import pytest
import torch
from torch import nn

from lab.agent import Optimiser, Target
from lab.agent.nets.config import NetConfig
from lab.util.errors import InputError

INPUTS = torch.linspace(-1, 1, 12).view(4, 3)


def net(name="Adam", **optimiser):
    return NetConfig(type="MLPNet", optim_spec={"name": name, "lr": 0.1, **optimiser}, polyak_coef=0.25)


def two_heads():
    torch.manual_seed(0)
    encoder = nn.Linear(3, 2)
    return nn.ModuleList(nn.Sequential(encoder, nn.Linear(2, 1)) for _ in range(2))


@pytest.mark.parametrize("name", ["Adam", "Adagrad"])
def test_two_optimisers_train_a_shared_encoder_as_torch_does(name):
    ours, theirs, loaded = two_heads(), two_heads(), two_heads()
    optimisers, fresh = ([Optimiser(head.parameters(), net(name)) for head in heads] for heads in (ours, loaded))
    references = [getattr(torch.optim, name)(head.parameters(), lr=0.1) for head in theirs]
    for index in (0, 1, 0, 0, 1):
        optimisers[index].descend(ours[index](INPUTS).square().mean())
        references[index].zero_grad()
        theirs[index](INPUTS).square().mean().backward()
        references[index].step()
    for optimiser, saved in zip(fresh, optimisers, strict=True):
        optimiser.load_state_dict(saved.state_dict())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(loaded.state_dict(), ours.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("shared", [False, True])
def test_a_target_follows_a_part_or_a_shared_network(shared):
    heads = two_heads()
    optimiser = Optimiser((heads[1] if shared else heads).parameters(), net())
    target, before = Target(heads[1], optimiser, net()), copy.deepcopy(heads[1].state_dict())
    if shared:
        optimiser = Optimiser(heads.parameters(), net())
    optimiser.descend(heads[1](INPUTS).sum())
    target.follow()
    expected = {key: before[key].lerp(now, 0.25) for key, now in heads[1].state_dict().items()}
    torch.testing.assert_close(target.network.state_dict(), expected)


def test_hogwild_refuses_a_shared_parameter():
    first, _ = (Optimiser(head.parameters(), net()) for head in two_heads())
    with pytest.raises(InputError, match="two Optimisers share"):
        first.central = first.buffers()


def test_weights_that_are_packed_as_for_cudnn_stay_packed_and_learn():
    torch.manual_seed(0)
    plain = nn.GRU(3, 2)
    packed = copy.deepcopy(plain)
    buffer = nn.utils.parameters_to_vector(packed.parameters()).detach()
    nn.utils.vector_to_parameters(buffer, packed.parameters())
    for cell in (plain, packed):
        optimiser = Optimiser(cell.parameters(), net())
        for _ in range(2):
            optimiser.descend(cell(INPUTS)[0].sum())
    assert packed.weight_ih_l0.data_ptr() == buffer.data_ptr()
    torch.testing.assert_close(buffer, nn.utils.parameters_to_vector(plain.parameters()))


def test_lookahead_keeps_its_period_where_float32_stops_counting():
    weight = nn.Parameter(torch.zeros(1))
    optimiser, pulls = Optimiser([weight], net("SGD", lookahead={"k": 5})), []
    optimiser.steps.fill_(2**24 - 6)
    for _ in range(15):
        optimiser.descend(weight.sum())
        pulls.append(bool(optimiser.slow_weights == weight))
    assert pulls == [False, False, False, False, True] * 3
