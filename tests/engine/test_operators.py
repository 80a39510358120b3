"""Each kernel and each rule against PyTorch, over generated shapes, strides, broadcasts and types."""

import functools
import itertools
import math
import zlib

import pytest
import torch

from lab.engine.kernels.library import KERNELS
from lab.engine.tape.rules.registry import RULES
from tests.engine.drawing import Draw, Recording, compare, with_gradients
from tests.engine.operator_cases import CASES, EVERY

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")


def is_accepted(step) -> bool:
    """PyTorch refuses some draws, such as the maximum of nothing or the negative of a flag."""
    try:
        step()
    except (RuntimeError, IndexError, ValueError):
        return False
    return True


@functools.cache
def check(name: str) -> set:
    """Return the kernels and the rules that the case has checked against PyTorch."""
    case, reached = CASES[name], set()
    seeds = itertools.count(zlib.crc32(name.encode()))
    others = [*case.dtypes, *(dtype for dtype in (torch.float16, torch.float64) if dtype not in case.dtypes)]
    for dtype in others:
        left = case.draws if dtype == case.dtypes[0] else 1
        for seed in itertools.islice(seeds, 3 * left + 5):
            draw = Draw(seed, dtype, case.odd_values and seed % 2 == 0)
            if not left or not is_accepted(step := with_gradients(case.run, draw, case.backward)):
                continue
            recording = compare(step, draw, case.tolerance)
            if not draw.is_degenerate:
                left -= 1
                assert not (recording.seconds and dtype in case.dtypes), f"{dtype} fell to {list(recording.seconds)}"
            reached |= {(each.name, tuple(view.dtype for view in each.views)) for each in recording.tape.instructions}
            for operator in recording.operators:
                if str(operator) not in recording.seconds:
                    reached |= {(family := operator._opname.removesuffix("_")), f"{family}.{operator._overloadname}"}
        assert not left or dtype != case.dtypes[0], "PyTorch refuses this case"
    return reached


in_one_process = pytest.mark.xdist_group("operators")  # so that each case is checked once


@in_one_process
@pytest.mark.parametrize("name", CASES)
def test_a_tape_gives_what_pytorch_gives(name):
    check(name)


@in_one_process
def test_the_cases_reach_every_kernel_and_every_rule():
    assert not {*KERNELS, *RULES}.difference(*map(check, CASES))


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos", "atanh", "sqrt", "rsqrt"]
)
def test_elementary_functions_are_accurate_over_the_whole_range(name):
    sizes = torch.cat([torch.logspace(-37, 38, 3000), torch.linspace(0, 110, 5000), 1 - torch.logspace(-7, 0, 200)])
    x = torch.cat([sizes, -sizes, torch.tensor([math.nan, math.inf, -math.inf])])
    function = getattr(torch, name)
    (got,) = Recording(lambda: function(x))()
    torch.testing.assert_close(got, function(x.double()).float(), rtol=1e-6, atol=1e-35, equal_nan=True)


@pytest.mark.parametrize("dtype", EVERY[2:5])
def test_integers_keep_all_their_bits_and_wrap_as_in_pytorch(dtype):
    limits = torch.iinfo(dtype)
    x = torch.tensor([limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max] * 4, dtype=dtype)

    def step():
        wrapped = x == -1, x > 2**32, x.maximum(torch.tensor(-3))
        sums = x + 1, x * x, -x, x.abs(), x.sum(), x.cumsum(0), x % 7, x % -1
        return [*wrapped, *sums, x.max(), x.argmin(), x == limits.max, x > x.flip(0), x.double(), x.int(), x.byte()]

    torch.testing.assert_close(Recording(step)(), step(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.int16])
def test_a_type_without_kernels_is_still_copied_and_returned(dtype):
    x = torch.arange(6).to(dtype).view(2, 3)
    recording = Recording(step := lambda: [torch.cat([x.T, x.T * 2]), x[1]])
    x += 1
    torch.testing.assert_close(recording(), step())
    assert list(recording.seconds) == ["aten.mul.Tensor"]


def test_equal_values_have_a_variance_of_exactly_zero():
    x = torch.linspace(0.1, 7, 50)[:, None].repeat(1, 63)
    assert not Recording(lambda: x.var(1))()[0].any()
