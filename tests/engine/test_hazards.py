"""Whatever a step takes from Python or leaves there, it gives PyTorch's result, and the log names the cause."""

import copy
import cProfile
import logging
import random
import re
import time
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from lab.engine import Engine
from lab.util.errors import InputError

CALLS = 40
SCALE = 1.0
LOG = []


class Settings:
    scale = 1.0


class Owner:
    """Takes a step of gradient descent on `loss`, which each case changes."""

    def __init__(self, mode):
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
        self.frame, self.count, self.rng = 0, 0, np.random.default_rng(0)
        self.scale, self.table, self.array, self.history = 1.0, {"scale": [1.0]}, np.ones(1, np.float32), deque()
        self.nested, self.tensor = SimpleNamespace(inner=Settings()), torch.ones(1)
        self.engine = Engine(mode)
        self.step = self.engine.capture(self._step)
        self.engine.start("Owner")

    def loss(self, error):
        return error.square().mean()

    def between(self, call):
        pass

    def _step(self, inputs):
        loss, parameters = self.loss(self.net(inputs)[:, 0] - inputs.sum(1)), list(self.net.parameters())
        parameters = [each for each in parameters if each.requires_grad]
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            parameter.data.sub_(gradient, alpha=0.05)
        return loss.detach()

    def train(self, calls=range(CALLS)):
        losses = []
        for call in calls:
            self.frame = call
            self.between(call)
            losses.append(self.step(torch.from_numpy(np.random.default_rng(call).normal(size=(9, 3))).float()))
        return torch.stack(losses)


def run(kind, mode):
    global SCALE
    SCALE, Settings.scale, LOG[:] = 1.0, 1.0, []
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    owner = kind(mode)
    losses = owner.train()
    return owner, (losses, owner.count, len(owner.history), len(LOG), owner.rng.random(), torch.rand(1))


def variant(loss=None, between=None):
    methods = {"loss": loss, "between": between}
    return type("Variant", (Owner,), {"n": 0} | {name: method for name, method in methods.items() if method})


def counts(self, error):
    self.count += 1
    return error.square().mean()


def keeps(self, error):
    self.last = error
    return error.square().mean()


def late(change):
    return lambda self, call: change(self) if call == 21 else None


def set_global(self):
    global SCALE
    SCALE = 3.0


def reset_head(self):
    self.net[2] = nn.Linear(8, 1)


def rebind_data(self):
    self.net[0].weight.data = self.net[0].weight.data * 0.5


def rebind_lone_bias(self):
    self.net[2].bias = nn.Parameter(self.net[2].bias.detach().clone())


def by(value):
    return lambda self, error: error.square().mean() * value(self)


def mean_square(error):
    return error.square().mean()


LEFT_TO_PYTORCH = {
    "item": (lambda self, e: mean_square(e) / (1 + e.abs().max().item()), None, "takes a tensor's value into Python"),
    "if": (lambda self, e: mean_square(e) if e[0] > 0 else e.abs().mean(), None, "takes a tensor's value"),
    "numpy": (lambda self, e: mean_square(e) * np.tanh(e.detach().numpy()[0]) ** 2, None, "takes a tensor's value"),
    "tolist": (lambda self, e: mean_square(e) / (1 + e.tolist()[0] ** 2), None, "takes a tensor's value"),
    "listed": (lambda self, e: mean_square(e) * torch.tensor([e[0].detach()]).cos()[0], None, "takes a tensor's value"),
    "shape": (lambda self, e: e[e > 0].sum() / 9 + mean_square(e), None, "shape depends on values"),
    "frame": (lambda self, e: mean_square(e) * (1 - self.frame / 50), None, "reads `self.frame`"),
    "late branch": (lambda self, e: mean_square(e) * (1 if self.frame < 30 else 2), None, "reads `self.frame`"),
    "rng": (lambda self, e: mean_square(e) * self.rng.random(), None, "draws from `self.rng`"),
    "rare draw": (lambda self, e: mean_square(e) * (2 if self.rng.random() < 0.1 else 1), None, "draws from"),
    "random": (lambda self, e: mean_square(e) * (2 if random.random() < 0.1 else 1), None, "global generator"),
    "counter": (counts, None, "changes `self.count`"),
    "attribute": (keeps, None, "changes `self.last`"),
    "list": (lambda self, e: self.history.append(1) or mean_square(e), None, "changes `self.history`"),
    "global list": (lambda self, e: LOG.append(1) or mean_square(e), None, "changes `LOG`"),
    "class": (
        lambda self, e: setattr(type(self), "n", 1 + type(self).n) or mean_square(e),
        None,
        "changes `Variant.n`",
    ),
    "seed": (lambda self, e: torch.manual_seed(0) and mean_square(e + torch.randn(9)), None, "seeds one of torch's"),
    "clock": (lambda self, e: mean_square(e) * (time.time() > 0), None, "uses a file or the clock"),
    "new tensor": (
        lambda self, e: mean_square(e) * self.tensor[0],
        lambda self, call: setattr(self, "tensor", torch.tensor([1 + call / 99])),
        None,
    ),
}
RECORDED_ANEW = {
    "attribute": (lambda self, e: mean_square(e) * self.scale, lambda self: setattr(self, "scale", 3.0), "self.scale"),
    "item": (
        lambda self, e: mean_square(e) * self.table["scale"][0],
        lambda self: self.table["scale"].insert(0, 3.0),
        "self.table['scale'][0]",
    ),
    "array": (lambda self, e: mean_square(e) * float(self.array[0]), lambda self: self.array.fill(3), "self.array"),
    "nested": (
        lambda self, e: mean_square(e) * self.nested.inner.scale,
        lambda self: setattr(self.nested.inner, "scale", 3.0),
        "self.nested.inner.scale",
    ),
    "global": (lambda self, e: mean_square(e) * SCALE, set_global, "SCALE"),
    "class": (
        lambda self, e: mean_square(e) * Settings.scale,
        lambda self: setattr(Settings, "scale", 3.0),
        "Settings.scale",
    ),
}
HANDLED = {
    "dropout": (lambda self, e: mean_square(nn.functional.dropout(e, 0.5)), None),
    "randn": (lambda self, e: mean_square(e + torch.randn_like(e)), None),
    "distribution": (lambda self, e: -torch.distributions.Normal(e, 1.0).log_prob(e.new_zeros(9)).mean(), None),
    "one_hot": (lambda self, e: (nn.functional.one_hot((e > 0).long(), 2)[:, 0] * e.square()).mean(), None),
    "constant": (lambda self, e: mean_square(e) * torch.tensor([2.0]).mul_(0.5)[0], None),
    "tensor": (lambda self, e: mean_square(e) * self.tensor[0], late(lambda self: self.tensor.fill_(3))),
    "new layer": (None, late(reset_head)),
    "new data": (None, late(rebind_data)),
    "equal parameter": (None, late(rebind_lone_bias)),
    "shared memory": (None, late(lambda self: self.net.share_memory())),
    "loaded": (None, late(lambda self: self.net.load_state_dict(copy.deepcopy(self.net.state_dict()), assign=True))),
    "frozen": (None, late(lambda self: self.net[0].requires_grad_(False))),
    "hook": (None, late(lambda self: self.net[1].register_forward_hook(lambda layer, inputs, output: output * 2))),
    "live": (
        lambda self, e: mean_square(e + torch.from_numpy(self.engine.live(lambda: self.rng.random(9, np.float32)))),
        None,
    ),
    "live branch": (lambda self, e: mean_square(e) * (2 if self.engine.live(lambda: self.frame % 3 == 0) else 1), None),
}


def assert_like_pytorch(kind, caplog):
    _, expected = run(kind, "torch")
    caplog.clear()
    with caplog.at_level(logging.INFO, "lab.engine"):
        owner, found = run(kind, "auto")
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert owner.engine.exact and all(record.levelno == logging.INFO for record in caplog.records)
    return owner, caplog.messages[1:]


@pytest.mark.parametrize("case", LEFT_TO_PYTORCH)
def test_what_a_replay_would_freeze_or_skip_runs_in_pytorch(case, caplog):
    loss, between, cause = LEFT_TO_PYTORCH[case]
    owner, lines = assert_like_pytorch(variant(loss, between), caplog)
    if cause is None:  # for a while, recording it anew each time will do
        owner.train(range(20))
        cause, lines = "reads `self.tensor`, which keeps being replaced", [str(owner.step.history.declined)]
    else:
        (line,) = lines
        first = loss.__code__.co_firstlineno
        assert int(re.search(r"test_hazards\.py:(\d+)\)\. \w", line)[1]) in (first, first + 1)
    assert cause in lines[0] and owner.engine.name == "torch"


@pytest.mark.parametrize("case", RECORDED_ANEW)
def test_a_value_that_changes_late_is_recorded_anew(case, caplog):
    loss, change, label = RECORDED_ANEW[case]
    owner, (line,) = assert_like_pytorch(variant(loss, late(change)), caplog)
    assert f"reads `{label}`" in line and "test_hazards.py:" in line and "pass it as an argument" in line
    assert owner.engine.name == "fused"


@pytest.mark.parametrize("case", HANDLED)
def test_what_can_be_handled_stays_on_the_tape(case, caplog):
    owner, lines = assert_like_pytorch(variant(*HANDLED[case]), caplog)
    assert (lines, owner.engine.name, owner.step.history.calls) == ([], "fused", CALLS)


def test_train_and_eval_each_get_a_recording(caplog):
    def between(self, call):
        if not call:
            self.net.insert(1, nn.BatchNorm1d(8))
        self.net.train(call % 2 == 0)

    owner, lines = assert_like_pytorch(variant(between=between), caplog)
    assert (lines, owner.engine.name, int(owner.net[1].num_batches_tracked)) == ([], "fused", CALLS // 2)


def unseen_drift(start):
    """Nothing leads the watch to a function's own attributes."""

    def loss(self, error):
        return error.square().mean() * loss.scale

    def between(self, call):
        loss.scale = 1 + max(0, call - start) / 99

    return variant(loss, between)


def test_drift_that_shows_at_once_is_caught_before_any_blind_replay(caplog):
    _, (line,) = assert_like_pytorch(unseen_drift(0), caplog)
    assert "differs from one call to the next" in line and "test_hazards.py:" in line


def test_late_drift_warns_and_clears_exactness(caplog):
    owner, _ = run(unseen_drift(10), "auto")
    assert (owner.engine.name, owner.engine.exact) == ("torch", False)
    assert [record.levelno for record in caplog.records if "exact_resume is false" in record.message] == [
        logging.WARNING
    ]


def test_a_copy_of_the_owner_learns_apart_from_it():
    owner, _ = run(Owner, "fused")
    twin, before = copy.deepcopy(owner), owner.net[0].weight.clone()
    losses = twin.train()
    assert owner.net[0].weight.equal(before) and losses.equal(owner.train())


def test_fused_refuses_a_hazard():
    with pytest.raises(InputError, match=r"meta.engine is fused, but .* changes `self.count` \(.*test_hazards.py:"):
        run(variant(counts), "fused")


@pytest.mark.parametrize("pause", [1, 2, 3, 5, 21, 22, 30])
@pytest.mark.parametrize(
    "kind",
    [
        Owner,
        variant(LEFT_TO_PYTORCH["frame"][0]),
        variant(RECORDED_ANEW["attribute"][0], late(RECORDED_ANEW["attribute"][1])),
    ],
)
def test_bits_do_not_depend_on_when_a_recording_was_made(kind, pause):
    first, resumed = kind("auto"), kind("auto")
    first.train(range(pause))
    resumed.net.load_state_dict(first.net.state_dict())
    resumed.scale = first.scale
    resumed.engine.load_state_dict(first.engine.state_dict())
    assert resumed.train(range(pause, CALLS)).equal(first.train(range(pause, CALLS)))
    assert resumed.engine.state_dict() == first.engine.state_dict() and resumed.engine.exact


def captured(step, mode="auto"):
    engine = Engine(mode)
    return engine, engine.capture(step)


def test_results_are_not_overwritten_and_numbers_may_change():
    _, step = captured(lambda x, scale, shift=0: {"y": x * scale + shift, "none": None}, "fused")
    results = [step(torch.ones(2), call / 2, shift=call) for call in range(6)]
    assert [each["y"][0].item() for each in results] == [0, 1.5, 3, 4.5, 6, 7.5] and results[5]["none"] is None


def test_a_step_that_changes_its_argument_still_does():
    engine, step = captured(lambda x: x.add_(1).sum())
    x = torch.zeros(2)
    assert [step(x).item() for _ in range(5)] == [2, 4, 6, 8, 10] and engine.name == "torch"


def test_an_array_reaches_the_step_as_it_is():
    engine, step = captured(lambda x: torch.from_numpy(x).sum())
    assert step(np.ones(3)).item() == 3 and "of type ndarray" in step.history.declined[0] and engine.exact


def test_a_step_that_cannot_take_its_number_as_a_tensor_runs_in_pytorch():
    engine, step = captured(lambda x, scale: x * round(scale, 1))
    assert step(torch.ones(1), 0.52).item() == 0.5 and "test_hazards.py:" in step.history.declined[1] and engine.exact


def test_recording_leaves_a_profiler_working():
    def later():
        pass

    with cProfile.Profile() as profiler:
        assert run(Owner, "fused")[0].engine.name == "fused"
        later()
    assert later.__code__ in [entry.code for entry in profiler.getstats()]


def test_a_forward_pass_alone_keeps_its_graph():
    layer = nn.Linear(1, 1)
    _, step = captured(layer.forward)
    for _ in range(5):
        step(torch.ones(1)).backward()
    assert layer.bias.grad.item() == 5


def test_torchs_own_optimiser_works_through_backward():
    layer = nn.Linear(1, 1)
    optimiser, start = torch.optim.SGD(layer.parameters(), lr=1), layer.bias.item()

    def descend(x):
        optimiser.zero_grad()
        layer(x).sum().backward()
        optimiser.step()

    _, step = captured(descend)
    for _ in range(6):
        step(torch.ones(1))
    assert layer.bias.item() == pytest.approx(start - 6)


def test_an_error_is_the_steps_own_and_it_is_not_taken_twice():
    total = torch.zeros(1)
    _, step = captured(lambda x: total.add_(1) + x @ x, "fused")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        step(torch.ones(2, 3))
    assert total.item() == 1


def test_a_distributions_check_still_raises():
    _, step = captured(lambda x: torch.distributions.Normal(0.0, x).entropy(), "fused")
    for _ in range(4):
        step(torch.ones(2))
    with pytest.raises(ValueError, match="outside its domain"):
        step(-torch.ones(2))


def test_shapes_past_the_limit_run_in_pytorch_and_say_so(caplog):
    _, step = captured(lambda x: x.sum())
    with caplog.at_level(logging.INFO, "lab.engine"):
        assert [step(torch.ones(size)).item() for size in range(12)] == list(range(12))
    assert step.history.calls == 8 and len(caplog.messages) == 1 and "more than 8 shapes" in caplog.text


def test_large_convolutions_stay_in_pytorch_unless_fused_is_asked_for():
    for mode, name in [("auto", "torch"), ("fused", "fused")]:
        engine, step = captured(torch.no_grad()(nn.Conv2d(32, 32, 3)), mode)
        step(torch.ones(16, 32, 20, 20))
        assert engine.name == name
    assert list(engine.seconds) == ["aten.convolution.default"]


def test_an_engine_that_cannot_compile_falls_back_under_auto(monkeypatch, caplog):
    monkeypatch.setattr("lab.engine.kernels.library.load", lambda: 1 / 0)
    with caplog.at_level(logging.INFO, "lab.engine"):
        owner, (losses, *_) = run(Owner, "auto")
    assert owner.engine.name == "torch" and "cannot be compiled here (ZeroDivisionError" in caplog.text
    assert losses.equal(run(Owner, "torch")[1][0])
    with pytest.raises(InputError, match="cannot be compiled"):
        Owner("fused")
