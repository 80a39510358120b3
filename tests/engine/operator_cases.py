"""What the property tests run. A case takes a `Draw`, and each table names the types for which kernels must serve."""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import distributions, float32, float64, int32, int64, uint8
from torch.nn import functional as F

from lab.engine.kernels.products import DEPTH

SINGLE, REAL = (float32,), (float32, float64)
WIDE = (*REAL, int64)
EVERY = (*WIDE, int32, uint8, torch.bool)


class Case(NamedTuple):
    run: Callable
    dtypes: tuple[torch.dtype, ...]
    backward: bool = True
    odd_values: bool = True  # NaN and the infinities
    tolerance: float = 2e-5
    draws: int = 4  # of float32; the other types get fewer


CASES: dict[str, Case] = {}


def add(dtypes, cases: dict[str, Callable], **options) -> None:
    assert not CASES.keys() & cases
    CASES.update({name: Case(run, dtypes, **options) for name, run in cases.items()})


def each(names: str, case: Callable, module=torch, suffix: str = "") -> dict[str, Callable]:
    return {name + suffix: functools.partial(case, f=getattr(module, name)) for name in names.split()}


def unary(d, f):
    return f(d.x())


def binary(d, f):
    return f(*d.pick(list, reversed)([d.x(), d.y()]))


def resized(shape, dim: int, length: int) -> tuple[int, ...]:
    return tuple(length if axis == dim % len(shape) else own for axis, own in enumerate(shape))


# Pointwise

add(SINGLE, each("exp expm1 log log2 log1p tanh sigmoid erf sin cos atanh", unary))
add(SINGLE, each("logaddexp xlogy", binary))
add(SINGLE, each("relu silu mish softplus logsigmoid leaky_relu softsign", unary, F))
# At NaN or infinity, PyTorch's own vectors and scalars disagree on these gradients, and on GELU itself.
add(SINGLE, each("relu6 hardtanh elu selu gelu", unary, F), odd_values=False)
add(SINGLE, each("relu6 hardtanh elu selu celu", unary, F, " of odd values"), backward=False)
add(REAL, each("reciprocal sqrt rsqrt floor ceil trunc round", unary))
add(EVERY, each("neg abs sign sgn square isnan isinf isfinite logical_not", unary))
add(EVERY, each("add sub rsub mul div maximum minimum lt le gt ge eq ne logical_and logical_or", binary))
add(EVERY[2:], each("bitwise_and bitwise_or bitwise_xor", binary) | each("bitwise_not", unary))
add(EVERY, each("add sub mul truediv lt ge eq", lambda d, f: f(d.x(), d.pick(2, 0.3, 1, 0)), operator, " a number"))
add(EVERY, each("add mul gt maximum", lambda d, f: f(d.x(), d.y(dtype=d.pick(*EVERY))), suffix=" of two types"))
add(
    SINGLE,
    {
        "gelu by tanh": lambda d: F.gelu(d.x(), approximate="tanh"),
        "celu": lambda d: F.celu(d.x(), 0.7),
        "sharp softplus": lambda d: F.softplus(d.x(), 3, 5),
        "threshold": lambda d: F.threshold(d.x(), 0.5, -3),
        "activations in place": lambda d: [f(d.x() * 1, inplace=True) for f in (F.relu, F.elu, F.leaky_relu, F.silu)],
    },
    odd_values=False,
)
add(
    REAL,
    {
        "pow": lambda d: [d.x() ** exponent for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)],
        "pow of tensors": lambda d: (d.between(0.1, 3) ** d.y().detach(), 0.9 ** d.x().detach()),
        "remainder of tensors": lambda d: d.x().detach() % d.y().detach(),
        "addcdiv": lambda d: torch.addcdiv(d.x(), d.y(), d.y(), value=-0.3),
        "nan_to_num": lambda d: (d.x().nan_to_num(), d.x().nan_to_num(1, 2, -3)),
    },
)
add(REAL, {"lerp": lambda d: (d.x().lerp(d.y(), d.pick(0.005, 0.9)), d.x().lerp(d.y(), d.y()))}, odd_values=False)
add(
    EVERY,
    {
        "with alpha": lambda d: (d.x().add(d.y(), alpha=3), d.x().sub(d.y(), alpha=2)),
        "from a number": lambda d: (2 - d.x(), 2 / d.x()),
        "remainder": lambda d: d.x() % d.pick(1, 3, -1, -4),
        "addcmul": lambda d: torch.addcmul(d.x(), d.y(), d.y(), value=2),
        "rectify": lambda d: d.x().detach().relu(),
        "clamp": lambda d: (d.x().clamp(-1, 2), d.x().clamp(min=0.5), d.x().clamp(max=1), d.x().clamp(2, 1)),
        "clamp one side": lambda d: (d.x().clamp_min(1), d.x().clamp_max(0.5)),
        "clamp by tensors": lambda d: (d.x().clamp(d.y(), d.y()), d.x().clamp(max=d.y())),
        "where": lambda d: (torch.where(d.mask(), d.x(), d.y()), torch.where(d.mask(), 1, d.x())),
        "masked_fill": lambda d: (d.x().masked_fill(d.mask(), 1), d.x().masked_fill(d.mask(), d.x(()))),
    },
)

# In place, and with operands that share memory

add(EVERY, each("add_ sub_ mul_ copy_ lt_ clamp_min_", lambda d, f: f(d.own(), d.y()), torch.Tensor), backward=False)
add(SINGLE, each("exp_ tanh_ sigmoid_ sqrt_ neg_ relu_ zero_", lambda d, f: f(d.own()), torch.Tensor), backward=False)
add(
    REAL,
    {
        "with itself": lambda d: (x := d.own()).mul_(x).addcmul_(x, x),
        "with its own mean": lambda d: (x := d.own()).sub_(x.mean(d.dim(), keepdim=True)),
        "with its own transpose": lambda d: (x := d.own(n := d.pick(3, 17), n)).copy_(x.T * 2),
        "with its own first row": lambda d: (x := d.own(d.ranked(1, 2, 3))).copy_(x - x[0]),
        "shifted along itself": lambda d: (x := d.own(d.ranked(1, 2, 3)))[1:].copy_(x[:-1] + 1),
        "between its halves": lambda d: (x := d.own(*d.shape, 2))[..., 0].add_(x[..., 1]),
        "cumsum_": lambda d: d.own().cumsum_(d.dim()),
        "pow_": lambda d: d.own().pow_(2),
        "fill_": lambda d: (d.own().fill_(2.5), d.own().fill_(d.x(())), d.own().masked_fill_(d.mask(), -math.inf)),
    },
    backward=False,
)

# Copies

add(
    EVERY,
    {
        "to": lambda d: [d.between(0, 100).to(dtype) for dtype in EVERY] + [d.x().to(to) for to in (*REAL, torch.bool)],
        "clone": lambda d: (d.x().clone(), d.x().contiguous(), d.x().flatten(), d.y().expand(d.shape)),
        "like": lambda d: (torch.zeros_like(x := d.x()), torch.ones_like(x), torch.full_like(x, 3)),
        "new": lambda d: ((x := d.x()).new_zeros(d.shape), x.new_ones(3), x.new_full((2, 5), 7), x.new_tensor([1, 0])),
        "empty": lambda d: [
            made.fill_(1)
            for made in (torch.empty_like(d.x()), d.x().new_empty(5), torch.empty(2), torch.empty_strided([3], [2]))
        ],
        "made": lambda d: (torch.zeros(d.shape), torch.ones(d.shape), torch.full(d.shape, 2, dtype=d.dtype)),
        "ranges": lambda d: (
            torch.arange(5).add_(1),
            torch.arange(1, 2, 0.25),
            torch.linspace(-1, 1, 51),
            torch.eye(3),
        ),
        "cat": lambda d: torch.cat([d.x(d.ranked(1, 2, 4)), d.x(resized(d.shape, dim := d.dim(), 3))], dim),
        "cat with nothing": lambda d: torch.cat([torch.empty(0, dtype=d.dtype), d.x(d.ranked(2, 3))], d.dim()),
        "stack": lambda d: torch.stack([d.x(), d.x(), d.x()], d.dim()),
        "repeat": lambda d: d.x().repeat([d.pick(1, 1, 2) for _ in range(len(d.shape) + d.pick(0, 1))]),
        "repeat_interleave": lambda d: d.x(d.ranked(1, 2, 3)).repeat_interleave(3, d.dim()),
        "select": lambda d: d.x(d.ranked(1, 2, 4)).select(d.dim(), d.pick(0, -1)),
        "slice": lambda d: d.x(d.ranked(1, 2, 4))[..., d.pick(None, 1, -2) : d.pick(None, -1, 99) : d.pick(1, 2)],
        "chunk": lambda d: (d.x(d.ranked(1, 2, 3)).chunk(2, d.dim())[-1], d.x().unbind(d.dim())[:2]),
        "assigned slice": lambda d: (x := d.x(d.ranked(1, 2, 3)).clone(), x[..., :1].copy_(d.x(())))[0],
        "flip": lambda d: d.x().flip(d.dims()),
    },
)

# Reductions


def over_dims(d, f):
    return f(d.x(), d.dims(), keepdim=d.pick(True, False))


def over_dim(d, f):
    return f(d.x(), d.dim(), keepdim=d.pick(True, False))


add(EVERY, each("sum mean amax amin any all", over_dims), draws=8)
add(EVERY, each("max min argmax argmin", over_dim))
add(EVERY, each("sum mean max min argmax any all", unary, suffix=" of everything"))
add(SINGLE, each("logsumexp", over_dims) | each("softmax log_softmax", lambda d, f: f(d.x(), d.dim())), draws=8)
add(REAL, each("var std var_mean std_mean", over_dims), odd_values=False, tolerance=2e-4)
add(REAL, each("var std", unary, suffix=" of everything"), backward=False)
add(WIDE, each("prod", over_dim) | each("cumprod", lambda d, f: f(d.x(), d.dim())), backward=False)
add(EVERY, {"cumsum": lambda d: d.x().cumsum(d.dim()), "sum as": lambda d: d.x().sum(d.dim(), dtype=float64)})
add(
    REAL,
    {
        "biased var": lambda d: d.x().var(d.dims(), correction=0),
        "norm": lambda d: [torch.linalg.vector_norm(d.x(), order, d.dims()) for order in (1, 2, math.inf)],
        "norm of everything": lambda d: d.x().norm(),
        "normalize": lambda d: F.normalize(d.x(), dim=d.dim()),
    },
)
add(
    WIDE,
    {
        "sort": lambda d: d.x().sort(dim=d.dim(), descending=d.pick(True, False), stable=True),
        "unstable sort": lambda d: d.distinct().sort(d.dim(), d.pick(True, False)),
        "topk": lambda d: d.distinct().topk(d.pick(1, 2), d.dim(), d.pick(True, False)),
    },
    draws=6,
)

# Indexing


def along(d, repeats: bool = True):
    """Return an axis, and indices along it."""
    length = d.ranked(1, 2, 2, 3, 5)[dim := d.dim()]
    shape = resized([d.pick(own, own, min(own, 1)) for own in d.shape], dim, d.pick(1, 3, 20) if repeats else 1)
    return dim, d.index(0, length, shape)


def listed(d):
    length = d.ranked(1, 2, 3, 4)[dim := d.dim()]
    return dim, d.index(0, length, d.pick(1, 5, 19), dtype=d.pick(int64, int32))


def subscript(d, shapes=((1,), (4,), (3, 1), (3, 4))):
    """Return tensors of indices, some of them negative, mixed with slices."""
    shape = d.ranked(1, 2, 3, 4)
    chosen = {dim % len(shape) for dim in d.dims()}
    return tuple(d.index(-n, n, d.pick(*shapes)) if dim in chosen else slice(None) for dim, n in enumerate(shape))


def assign(d, key, value):
    x = d.x().clone()
    x[key] = value(x)
    return x


def index_add(d):
    dim, index = listed(d)
    return d.x().index_add(dim, index, d.x(resized(d.shape, dim, len(index))), alpha=d.pick(1, 2))


add(
    EVERY,
    {
        "scatter": lambda d: (at := along(d, False)) and d.x().scatter(*at, d.x(tuple(at[1].shape))),
        "scatter a number": lambda d: (at := along(d)) and d.x().scatter(*at, 1),
        "gather": lambda d: (at := along(d)) and d.x().gather(*at),
        "index_select": lambda d: (at := listed(d)) and d.x().index_select(*at),
        "index": lambda d: (key := subscript(d)) and d.x()[key],
        "assigned a number": lambda d: assign(d, subscript(d), lambda x: 1),
        "assigned a tensor": lambda d: assign(d, key := subscript(d, [(1,)]), lambda x: d.x(tuple(x[key].shape))),
        "embedding": lambda d: F.embedding(d.index(0, 6), d.x(6, d.pick(1, 5, 33)), d.pick(None, 2)),
    },
    draws=8,
)
add(EVERY, {"assigned by a mask": lambda d: assign(d, d.x(d.ranked(1, 2, 3)[:2], dtype=torch.bool), lambda x: 1)})
add(
    WIDE,
    {
        "scatter_add": lambda d: (at := along(d)) and d.x().scatter_add(*at, d.x(tuple(at[1].shape))),
        "index_add": index_add,
        "one_hot": lambda d: F.one_hot(d.index(0, 5), 5),
    },
)
add(
    WIDE,
    {
        "scatter_add_": lambda d: (
            (at := along(d)) and d.own().scatter_add_(*at, d.x(tuple(n + 1 for n in at[1].shape)))
        ),
        "index_put_": lambda d: d.own(5, 7).index_put_((d.index(-5, 5, 9),), d.x(7), accumulate=True),
    },
    backward=False,
)

# Losses and normalisation


def reduction(d):
    return d.pick("none", "mean", "sum")


def cross_entropy(d):
    batch, classes = d.ranked(2)
    return F.cross_entropy(d.x(), d.index(0, classes, batch), ignore_index=d.pick(-100, 0), reduction=reduction(d))


def layer_norm(d):
    shape = d.ranked(1, 2, 2, 3, 4)[-d.pick(1, 1, 2) :]
    return F.layer_norm(d.x(), shape, *(d.x(shape) if d.pick(True, True, False) else None for _ in "wb"), eps=0.1)


def batch_norm(d):
    channels, (training, tracks) = d.ranked(2, 2, 3, 4)[1], d.pick((True, True), (True, False), (False, True))
    # PyTorch's own gradient is wrong if these vectors have gaps.
    running = [d.between(0.5, 2, channels, written=True).as_strided([channels], [1]) if tracks else None for _ in "mv"]
    affine = [d.x(channels).contiguous() if d.pick(True, True, False) else None for _ in "wb"]
    return F.batch_norm(d.x(), *running, *affine, training, momentum=0.2, eps=0.1)


add(REAL, each("mse_loss l1_loss huber_loss smooth_l1_loss", lambda d, f: f(d.x(), d.x(), reduction=reduction(d)), F))
add(
    SINGLE,
    {
        "wide huber": lambda d: (F.huber_loss(d.x(), d.x(), delta=2.5), F.smooth_l1_loss(d.x(), d.x(), beta=0.3)),
        "logistic": lambda d: F.binary_cross_entropy_with_logits(d.x(), d.between(0, 1), reduction=reduction(d)),
        "kl_div": lambda d: F.kl_div(d.x(), d.between(0.1, 1), reduction="sum"),
        "soft cross_entropy": lambda d: F.cross_entropy(d.x(d.ranked(2)), d.between(0, 1)),
    },
)
add(SINGLE, {"cross_entropy": cross_entropy}, draws=10)
add(REAL, {"layer_norm": layer_norm, "batch_norm": batch_norm}, odd_values=False, tolerance=2e-4, draws=12)
add(SINGLE, {"layer_norm of odd values": layer_norm}, backward=False, tolerance=2e-4)

# Products


def sides(d):
    """Return rows, depth and columns that between them meet every size of tile, and each way to multiply."""
    rows, columns = (d.pick(1, 1, 2, 3, 5, 6, 13, 16, 33, 64, 70, 113) for _ in "rc")
    d.shape = rows, d.pick(0, 1, 3, 8, 17, 64, 64, DEPTH, DEPTH + 1, 2 * DEPTH + 19), columns
    return d.shape


def product(d, batch=()):
    rows, depth, columns = sides(d)
    return d.x(*batch, rows, depth), d.x(*batch, depth, columns)


def start(d):
    rows, _, columns = d.shape
    return d.x(d.pick((), (columns,), (rows, 1), (rows, columns)))


def layers(d):
    """Whole numbers add up exactly, so no rounding can tip a unit over its threshold."""
    rows, depth, width = sides(d)
    whole = [d.index(-2, 3, shape, dtype=d.dtype) for shape in [(rows, depth), (width, depth), (width,), (19, width)]]
    return F.linear(F.linear(*whole[:3]).relu(), whole[3])


add(
    SINGLE,
    {
        "mm": lambda d: torch.mm(*product(d)),
        "addmm": lambda d: (pair := product(d)) and torch.addmm(start(d), *pair),
        "rectified layers": layers,
    },
    draws=30,
    tolerance=1e-4,
)
add(
    SINGLE,
    {
        "bmm": lambda d: torch.bmm(*product(d, [d.pick(1, 2, 3)])),
        "baddbmm": lambda d: (pair := product(d, [2])) and torch.baddbmm(start(d), *pair).relu().detach(),
        "matmul": lambda d: d.x(2, 1, *sides(d)[:2]) @ d.x(d.pick((), (3,)) + d.shape[1:]),
        "mv": lambda d: d.x(sides(d)[:2]) @ d.x(d.shape[1]),
        "dot": lambda d: d.x(sides(d)[1]) @ d.x(d.shape[1]),
        "einsum": lambda d: torch.einsum("bi,eio->ebo", d.x(sides(d)[:2]), d.x(2, *d.shape[1:])),
    },
    draws=8,
    tolerance=1e-4,
)
add(
    SINGLE,
    {
        "addmm_": lambda d: (pair := product(d)) and d.own(d.shape[::2]).addmm_(*pair),
        "product into its operand": lambda d: (x := d.own(n := d.pick(5, 40), n)).copy_(x @ x),
        "oneDNN's linear": lambda d: torch.ops.mkldnn._linear_pointwise(
            *(d.x(shape).contiguous() for shape in [(9, 20), (7, 20), (7,)]), "none", [], ""
        ),
    },
    backward=False,
    tolerance=1e-4,
)

# Optimisers


def adam(d, f):
    weights, gradients, first = ([d.own(40).as_strided((n,), (1,)) for n in (1, 37)] for _ in range(3))
    second = [d.between(0.1, 1, 40, written=True).as_strided((n,), (1,)) for n in (1, 37)]
    steps = [d.index(1, 50, (), dtype=float32) for _ in weights]
    rate = d.between(0.01, 0.1, ()) if d.pick(True, False) else 0.05
    options = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-3, "amsgrad": False, "maximize": False}
    f(weights, gradients, first, second, [], steps, lr=rate, weight_decay=d.pick(0.0, 0.1), **options)


def lists(d, count: int):
    return [[d.own(), d.own(3)] for _ in range(count)]


def foreach(d, name: str, *arguments, **options):
    return [getattr(torch, f"_foreach_{name}{ending}")(*lists(d, 1), *arguments, **options) for ending in ("", "_")]


def clip(d):
    parameters = [torch.empty(d.shape, dtype=d.dtype), torch.empty(7, dtype=d.dtype)]
    for parameter in parameters:
        parameter.grad = d.own(tuple(parameter.shape))
    return torch.nn.utils.clip_grad_norm_(parameters, 0.5)


add(SINGLE, each("_fused_adam_ _fused_adamw_", adam), backward=False, odd_values=False)
add(
    REAL,
    {
        "foreach of one": lambda d: [foreach(d, name) for name in ("sqrt", "neg", "abs")],
        "foreach of two": lambda d: [
            foreach(d, name, d.pick(0.5, [2, 3], *lists(d, 1)))
            for name in ("add", "sub", "mul", "div", "maximum", "minimum", "clamp_min", "clamp_max")
        ],
        "foreach of three": lambda d: [
            foreach(d, name, *lists(d, 2), d.pick(0.5, [2, 3])) for name in ("addcmul", "addcdiv")
        ],
        "foreach with a weight": lambda d: (
            foreach(d, "lerp", *lists(d, 1), 0.1),
            foreach(d, "add", *lists(d, 1), alpha=2),
        ),
        "foreach copy": lambda d: (torch._foreach_copy_(*lists(d, 2)), torch._foreach_zero_(*lists(d, 1))),
        "clip_grad_norm_": clip,
    },
    backward=False,
    odd_values=False,
)

# What reinforcement learning makes of them


def c51(d):
    with torch.no_grad():
        position = (d.index(-4, 4, 8, 1) + 0.75 * torch.arange(-5, 6)).clamp(-5, 5) + 5
        low, high, chances = position.floor().long(), position.ceil().long(), d.x(8, 11).softmax(1)
        target, rows = torch.zeros(8, 11), torch.arange(8)[:, None] * 11
        target.view(-1).index_add_(0, (low + rows).view(-1), (chances * (high + (low == high) - position)).flatten())
        target.scatter_add_(1, high, chances * (position - low))
    return -(target * d.x(8, 3, 11).log_softmax(2)[torch.arange(8), d.index(0, 3, 8)]).sum(1).mean()


def quantile_huber(d):
    taus = d.between(0, 1, 6, 8, 1).detach()
    quantiles = F.linear(torch.cos(math.pi * torch.arange(1, 17) * taus), d.x(1, 16))
    errors = d.x(6, 1, 12).sort(2).values[..., :9] - quantiles
    huber = torch.where(errors.abs() <= 1, errors.pow(2) / 2, errors.abs() - 0.5)
    return ((taus - (errors.detach() < 0).float()).abs() * huber).mean(2).sum(1).mean()


def noisy_linear(d):
    ins, outs = (noise.sign() * noise.abs().sqrt() for noise in (d.own(9), d.own(5)))
    return F.linear(d.x(4, 9), d.x(5, 9) + d.x(5, 9) * outs.outer(ins), d.x(5) + d.x(5) * outs)


def spectral_norm(d):
    weight, u, v = d.x(5, 9), d.own(5), d.own(9)
    with torch.no_grad():
        v.copy_(F.normalize(weight.T.mv(u), dim=0))
        u.copy_(F.normalize(weight.mv(v), dim=0))
    return weight / torch.vdot(u.clone(), weight.mv(v.clone()))


def cell(d, function, gates: int, state):
    return function(d.x(4, 3), state, d.x(gates * 6, 3), d.x(gates * 6, 6), d.x(gates * 6), d.x(gates * 6))


def judged(policy, other, action):
    return policy.log_prob(action), policy.entropy(), distributions.kl_divergence(policy, other)


def normal(d):
    return distributions.Independent(distributions.Normal(d.x(8, 3), d.between(-1, 1, 3).exp()), 1)


def squashed(d):
    return distributions.TransformedDistribution(normal(d), distributions.TanhTransform())


def gradient_penalty(d):
    x = d.x(8, 3)
    (slope,) = torch.autograd.grad(F.linear(F.linear(x, d.x(5, 3)).tanh(), d.x(1, 5)).sum(), x, create_graph=True)
    return (slope.norm(dim=1) - 1).square().mean()


add(
    SINGLE,
    {
        "c51": c51,
        "quantile huber": quantile_huber,
        "noisy linear": noisy_linear,
        "spectral norm": spectral_norm,
        "gru cell": lambda d: cell(d, torch.gru_cell, 3, d.x(4, 6)),
        "lstm cell": lambda d: cell(d, torch.lstm_cell, 4, (d.x(4, 6), d.x(4, 6))),
        "normal": lambda d: judged(normal(d), normal(d), d.x(8, 3)),
        "squashed normal": lambda d: squashed(d).log_prob(d.between(-0.9, 0.9, 8, 3)),
        "categorical": lambda d: judged(
            distributions.Categorical(logits=d.x(8, 4)),
            distributions.Categorical(d.between(0.1, 1, 8, 4)),
            d.index(0, 4, 8),
        ),
        "bernoulli": lambda d: (
            (coin := distributions.Bernoulli(logits=d.x(8))).log_prob(d.index(0, 2, 8).float()),
            coin.entropy(),
        ),
        "cosine similarity": lambda d: F.cosine_similarity(d.x(8, 5), d.x(8, 5)),
        "rms norm": lambda d: F.rms_norm(d.x(8, 5), [5], d.x(5)),
        "gradient penalty": gradient_penalty,
    },
    odd_values=False,
    tolerance=2e-4,
    draws=2,
)
