"""A tape holds raw addresses, so none may lead outside a buffer or outlive one."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from lab.engine import Engine
from lab.engine.kernels import library
from lab.engine.kernels.language import LANES
from lab.engine.tape.layout import allocate, encode
from lab.engine.tape.program import Program
from tests.engine.drawing import Recording, fenced

SIDE = 4


def backward(result, x):
    """Only the gradient is returned, and that must check its indices too."""
    return torch.autograd.grad(result.sum(), x)


# Each takes a square table and as many indices as it has rows. Those of WRAPPING count negative ones from the end.
STRICT = {
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "gather's gradient": lambda x, i: backward((x := x.detach().requires_grad_()).gather(0, i[None]), x),
    "scatter": lambda x, i: x.scatter_(1, i[:, None], 7.0),
    "scatter_add": lambda x, i: x.scatter_add_(0, i[None], torch.ones(1, SIDE)),
    "index_select": lambda x, i: x.index_select(0, i),
    "index_add": lambda x, i: x.index_add_(1, i, torch.ones(SIDE, SIDE)),
    "embedding": lambda x, i: F.embedding(i, x),
    "one_hot": lambda x, i: F.one_hot(i, SIDE),
    "cross_entropy": lambda x, i: F.cross_entropy(x, i),
    "an unused gather": lambda x, i: (x.gather(1, i[:, None]), x + 1)[1],
}
WRAPPING = {
    "rows": lambda x, i: x[i],
    "columns": lambda x, i: x[:, i],
    "pairs": lambda x, i: x[torch.tensor([0, 1, 2, 3]), i],
    "assigned rows": lambda x, i: x.index_put_((i,), torch.tensor(7.0)),
    "added pairs": lambda x, i: x.index_put_((torch.arange(SIDE), i), torch.ones(SIDE), accumulate=True),
}


@pytest.mark.parametrize("name", STRICT | WRAPPING)
def test_an_index_out_of_range_raises_at_a_later_replay_and_touches_nothing_else(name):
    memory = fenced(4 * (SIDE + 2) ** 2).view(torch.float32).view(SIDE + 2, SIDE + 2).fill_(0.5)
    table, margin = memory[1:-1, 1:-1], F.pad(torch.zeros(SIDE, SIDE), [1] * 4, value=1).bool()
    case, engine = (STRICT | WRAPPING)[name], Engine("fused")
    step, good = engine.capture(lambda index: case(table, index)), torch.tensor([2, 0, 3, 1])
    for _ in range(8):  # the next comparison with PyTorch is at call 16
        step(good)
    for bad in (SIDE, -1 if name in STRICT else -SIDE - 1, 2**32, -(2**40), 2**63 - 1, -(2**63)):
        with pytest.raises(IndexError, match="out of range in a recorded"):
            step(torch.tensor([2, bad, 3, 1]))
    assert (memory[margin] == 0.5).all()
    expected = case(table.clone(), good)
    torch.testing.assert_close(step(good), expected)
    assert not engine.seconds


def test_a_value_outside_a_distribution_raises_at_a_later_replay():
    scale = torch.ones(3)
    recording = Recording(lambda: torch.distributions.Normal(torch.zeros(3), scale).entropy())
    scale[2] = -1
    with pytest.raises(ValueError, match="outside its domain"):
        recording()


def test_an_integer_remainder_by_zero_raises_rather_than_end_the_process():
    x, divisors = torch.arange(20), torch.ones(20, dtype=torch.int64)
    recording = Recording(lambda: x % divisors)
    divisors[5] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        recording()


@pytest.mark.parametrize("at_end", [True, False])
def test_the_last_partial_vector_stays_inside_its_buffer(at_end):
    for length in range(1, 2 * LANES + 2):
        x, y = (fenced(4 * 13 * length, at_end).view(torch.float32).view(13, length).fill_(1) for _ in range(2))

        def step(x=x, y=y):
            products = x @ y.T, x.T @ y, x[-1] @ y.T, y @ (x.T @ x)
            return [*products, x.sum(0), x.amax(1), *x.sort(stable=True), x > y, x[torch.tensor([12, 0])], y.mul_(x)]

        torch.testing.assert_close(Recording(step)(), step())


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [((9,), (1,), 0), ((8,), (1,), 4), ((8,), (1,), -4), ((2, 4), (5, 1), 0), ((2,), (-1,), 0)],
)
@pytest.mark.parametrize("lasting", [True, False])
def test_a_view_that_leaves_its_buffer_is_refused_when_the_tape_is_built(shape, strides, offset, lasting):
    program = Program()
    view = (program.view_of(torch.zeros(8)) if lasting else program.new((8,))).restrided(shape, strides)
    view.offset = offset
    view.copy(1)
    allocate(program.instructions)
    with pytest.raises(IndexError, match="leaves its 32 bytes"):
        list(encode(*program.instructions, library.load()))


def test_operands_of_different_lengths_are_refused_when_the_tape_is_built():
    program = Program()
    program.emit("copy", [program.new((9,))], [program.new((8,))], 1)
    allocate(program.instructions)
    with pytest.raises(IndexError, match="do not suit"):
        list(encode(*program.instructions, library.load()))


def test_a_tape_keeps_its_tensors_alive_for_as_long_as_it_lives():
    held = [np.arange(1000, dtype=np.float32)]
    array = weakref.ref(held[0])
    held.append(torch.from_numpy(held[0]))
    recording = Recording(lambda: (held[1] * 2).sum() + torch.tensor([1.0, 2.0]), fence=False)
    held.clear()
    gc.collect()
    assert array() is not None
    assert recording()[0].tolist() == [999_001, 999_002]
    del recording
    gc.collect()
    assert array() is None


def test_a_lasting_tensor_whose_memory_has_moved_is_followed():
    weights = torch.ones(1000)
    step = Engine("fused").capture(lambda x: (weights * x).sum())
    assert [step(1.0) for _ in range(4)] == [1000] * 4
    weights.share_memory_().fill_(2)
    assert step(1.0) == 2000


def test_denormals_are_flushed_within_a_tape_only_even_if_it_fails():
    tiny, index = torch.tensor([1e-40]), torch.tensor([0])
    recording = Recording(lambda: tiny[index] * 2)
    recording()
    assert (tiny * 2).view(torch.int32) > 0
    index += 1
    with pytest.raises(IndexError):
        recording()
    assert (tiny * 2).view(torch.int32) > 0
