"""Generated programs with gradients and updates in place, and the passes that rearrange a tape."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lab.engine import Engine
from tests.engine.drawing import Draw, compare, with_gradients

# Every value is a square matrix, so any line can follow any other. These keep values small and are continuous, and
# their gradients jump only at 0 and ±1, where both engines have the same exact value or are almost surely far off.
LINES = [
    lambda d, a, b: a + b,
    lambda d, a, b: (a * b).tanh(),
    lambda d, a, b: a - b[0],
    lambda d, a, b: a.T,
    lambda d, a, b: a[:, :1].expand_as(a),
    lambda d, a, b: a.clone(),
    lambda d, a, b: a.contiguous(),
    lambda d, a, b: a.detach(),
    lambda d, a, b: a.double().mul(0.5).float(),
    lambda d, a, b: a @ b / len(a),
    lambda d, a, b: F.linear(a, d.x(), d.x(len(a))).relu() / len(a),
    lambda d, a, b: F.linear(F.linear(a, d.x()).relu_(), b) / len(a) ** 2,
    lambda d, a, b: (a + 0.3).sigmoid_(),
    lambda d, a, b: a.softmax(d.dim()),
    lambda d, a, b: a - b.mean(d.dim(), keepdim=True),
    lambda d, a, b: F.layer_norm(a, [len(a)], b[0], eps=1),
    lambda d, a, b: torch.where(d.mask(), a, b),
    lambda d, a, b: torch.cat([a[:, 1:], b[:, :1]], 1),
    lambda d, a, b: torch.cat([a * 2, b.sin()])[1:][: len(a)],
    lambda d, a, b: torch.stack([a.cos(), b]).sum(0),
    lambda d, a, b: a.gather(d.dim(), d.index(0, len(a))),
    lambda d, a, b: a[d.index(-len(a), len(a), len(a))],
    lambda d, a, b: a.scatter_add(0, d.index(0, len(a), 1, len(a)), b[:1]),
    lambda d, a, b: a.clone().index_put_((d.index(0, len(a), 1),), b[0]),
    lambda d, a, b: a.cumsum(d.dim()) / len(a),
    lambda d, a, b: F.dropout(a, 0.25),
    lambda d, a, b: a + torch.randn_like(b),
    lambda d, a, b: a.tril().atan(),
    lambda d, a, b: F.conv1d(a[:, None], b[None, :1, :1])[:, 0].tanh(),
]
UPDATES = [
    lambda d, x, a: x.copy_(a),
    lambda d, x, a: x.copy_(a * 0.5),
    lambda d, x, a: x.copy_((a @ x).relu()).div_(len(x)),
    lambda d, x, a: x.T.copy_(x.tanh()),
    lambda d, x, a: x.add_(a * 1, alpha=-0.1),
    lambda d, x, a: x.lerp_(a + 0, 0.3),
    lambda d, x, a: x.mul_(0.5).add_(x.mean(0)),
    lambda d, x, a: x[0].copy_(a[:, -1] + 1),
    lambda d, x, a: x[1:].copy_(x[:-1].clone()),
    lambda d, x, a: x[:, 0].zero_(),
    lambda d, x, a: x.copy_(x.flip(0)),
    lambda d, x, a: x.copy_(x.tril()),
    lambda d, x, a: x.index_add_(0, d.index(0, len(x), 1), a[:1].clone()),
    lambda d, x, a: x.uniform_(),
    lambda d, x, a: torch.add(a.clone(), 1, out=x),
    lambda d, x, a: x.copy_(torch.mm(a, a, out=torch.empty(a.shape))).tanh_(),
]


def forward(d: Draw, values: list, count: int) -> list:
    for _ in range(count):
        values.append(d.pick(*LINES)(d, d.pick(*values[-3:]), d.pick(*values)))
    return values


def learning(d: Draw):
    d.shape = (d.pick(2, 5, 16, 19),) * 2
    weights = [d.own().requires_grad_(), d.own().requires_grad_()]
    values = forward(d, [d.own(), *weights], 8)
    loss = (values[-1] * d.own()).mean() + d.pick(*values).square().mean() + (weights[0] * weights[1]).mean()
    gradients = torch.autograd.grad(loss, weights)
    with torch.no_grad():
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.sub_(gradient, alpha=0.1)
    return [each.detach() for each in (loss, d.pick(*values), *gradients[: d.pick(0, 1)])]


def overwriting(d: Draw):
    """Lasting tensors and temporaries alike are overwritten while earlier values, and views of them, are in use."""
    d.shape = (d.pick(2, 5, 16, 19),) * 2
    values = [d.own(), d.own(), d.own()]
    with torch.no_grad():
        for _ in range(6):
            forward(d, values, d.pick(0, 1, 2))
            target, source = d.pick(*(each for each in values if all(each.stride()))), d.pick(*values[-2:], *values)
            shared = source.untyped_storage()._cdata == target.untyped_storage()._cdata
            d.pick(*UPDATES)(d, target, source.clone() if shared else source)
    return d.pick(*values), values[-1]


@pytest.mark.parametrize("first", range(0, 60, 20))
@pytest.mark.parametrize("program", [learning, overwriting])
def test_generated_programs_give_what_pytorch_gives(program, first):
    for seed in range(first, first + 20):
        step = with_gradients(program, draw := Draw(seed))
        step()
        compare(step, draw, tolerance=5e-4, calls=2)


def taped(case) -> list[str]:
    """Hold a case to PyTorch, and return the names of its instructions."""
    step = with_gradients(case, draw := Draw(0), backward=False)
    step()
    return compare(step, draw, tolerance=1e-4, calls=2).names


def plain(d: Draw) -> torch.Tensor:
    return d.own(32 * 32 * 2).as_strided((32, 32), (32, 1))


def test_a_product_absorbs_a_relu_and_its_gradient():
    def case(d):
        with torch.enable_grad():
            weight = plain(d).requires_grad_()
            return torch.autograd.grad((plain(d) @ weight).relu() @ plain(d), weight, plain(d))

    assert set(taped(case)) <= {"product", "copy"}


def test_a_product_keeps_its_place_if_its_sums_are_read_again_or_its_operand_changes():
    assert "relu" in taped(lambda d: ((sums := plain(d) @ plain(d)).relu(), sums))
    assert "relu" in taped(lambda d: (sums := (x := plain(d)) @ plain(d), x.zero_(), sums.relu())[2])
    assert "relu" in taped(lambda d: (plain(d) @ plain(d)).T.relu())


def test_an_update_in_place_is_one_instruction_and_unused_work_is_none():
    assert taped(lambda d: (plain(d).lerp_(plain(d), 0.1), plain(d).exp())[:0]) == ["lerp"]


def test_a_result_is_not_built_in_its_destination_while_that_is_still_to_be_read():
    taped(lambda d: (x := plain(d)).copy_((plain(d) * 2).mul_(x)))
    taped(lambda d: (x := plain(d)).copy_(torch.empty(32, 32).T.copy_(x).T))


def test_an_unused_random_draw_still_moves_the_generator():
    taped(lambda d: (torch.rand(3), torch.rand(3))[1])


def test_temporaries_share_their_slots():
    def case(d):
        x = plain(d)
        for _ in range(50):
            x = x.sin()
        return x

    step = with_gradients(case, draw := Draw(0), backward=False)
    step()
    assert len({each.writes[0].buffer.start for each in compare(step, draw).tape.instructions}) == 2


class Recurrent(nn.Module):
    def __init__(self, kind) -> None:
        super().__init__()
        self.cells = kind(6, 5, num_layers=2, batch_first=True)

    def forward(self, x):
        return self.cells(x)[0]


NETWORKS = {
    "dropout": lambda: [nn.Linear(6, 9), nn.Dropout(0.3), nn.BatchNorm1d(4), nn.PReLU()],
    "convolution": lambda: [
        nn.Unflatten(1, (1, 4)),
        nn.Conv2d(1, 4, 2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.GroupNorm(2, 4),
    ],
    "lstm": lambda: [nn.Linear(6, 6), Recurrent(nn.LSTM)],
    "gru": lambda: [nn.Linear(6, 6), Recurrent(nn.GRU)],
    "attention": lambda: [nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), nn.Linear(6, 2)],
    "spectral norm": lambda: [nn.utils.parametrizations.spectral_norm(nn.Linear(6, 3))],
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_learns_alike_on_both_engines(name):
    def learn(mode: str):
        torch.manual_seed(0)
        network, engine = nn.Sequential(*NETWORKS[name]()), Engine(mode)
        weights = list(network.parameters())

        def step(x):
            loss = (network(x) - 1).square().mean()
            gradients = torch.autograd.grad(loss, weights)
            with torch.no_grad():
                torch._foreach_add_(weights, gradients, alpha=-0.1)
            return loss.detach()

        captured = engine.capture(step)
        losses = [captured(torch.randn(3, 4, 6)) for _ in range(6)]
        assert engine.name == mode
        return losses, network.state_dict(), torch.get_rng_state()

    torch.testing.assert_close(learn("fused"), learn("torch"), rtol=1e-4, atol=1e-5)
