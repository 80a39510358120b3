"""Gradient descent on flat buffers, which the torch parameters view."""

import inspect
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from lab.agent.nets import names
from lab.agent.nets.config import NetConfig
from lab.runtime.state import State
from lab.util.errors import InputError

# With only these arguments the step is taken on the flat buffers: one call, and no import of torch's compiler.
_FLAT_ARGUMENTS = {
    "Adam": ("betas", "eps", "weight_decay"),
    "AdamW": ("betas", "eps", "weight_decay"),
    "RMSprop": ("alpha", "eps", "weight_decay"),
}
_LAST_EXACT_COUNT = 2**24  # of a float32, which torch's kernels want for `steps`
_HOLDERS = WeakIdKeyDictionary()  # for each parameter, a weak reference to the optimiser whose buffer it views


def views(flat: Tensor, parameters: list[nn.Parameter]) -> list[Tensor]:
    """Return a view of `flat` for each parameter, laid out as it is."""
    pieces = flat.split([parameter.numel() for parameter in parameters])
    return [piece.as_strided(like.shape, like.stride()) for piece, like in zip(pieces, parameters, strict=True)]


def _is_packed(parameter: nn.Parameter) -> bool:
    """Whether it is a piece of someone else's buffer, as the weights of a recurrent layer are for cuDNN."""
    return parameter not in _HOLDERS and parameter.untyped_storage().nbytes() > parameter.nbytes


def gather(parameters: list[nn.Parameter]) -> Tensor:
    """Move the parameters into one new flat buffer, and return it. Those that are packed already are only copied."""
    packed = {parameter for parameter in parameters if _is_packed(parameter)}
    flat = parameters[0].new_empty(sum(parameter.numel() for parameter in parameters)).detach()
    for parameter, view in zip(parameters, views(flat, parameters), strict=True):
        view.copy_(parameter.detach())
        if parameter not in packed:
            parameter.data = view
    return flat


class Optimiser:
    """Any `torch.optim` optimiser, with the spec's gradient clipping, learning-rate schedule and Lookahead.

    A parameter can view only one buffer. Those that lie `outside` this one, because a later optimiser trains them too
    or because they are packed, are copied in before each step and out after it.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], config: NetConfig) -> None:
        self.config, self.settings = config, config.optim_spec
        self.parameters = [parameter for parameter in dict.fromkeys(parameters) if parameter.requires_grad]
        self.outside = {parameter for parameter in self.parameters if _is_packed(parameter)}
        self.weights = gather(self.parameters)
        self._hold([parameter for parameter in self.parameters if parameter not in self.outside])
        self.gradients = torch.zeros_like(self.weights)
        self.gradient_views = views(self.gradients, self.parameters)
        self._pieces = views(self.weights, self.parameters)
        for parameter, piece, view in zip(self.parameters, self._pieces, self.gradient_views, strict=True):
            parameter.grad = piece.grad = view
        self.first_moment = torch.zeros_like(self.weights)
        self.second_moment = torch.zeros_like(self.weights)
        self.steps = self.weights.new_zeros(())
        self.slow_weights = self.weights.clone() if self.settings.lookahead else None
        self._central: dict[str, Tensor] | None = None
        # A replayed step must read the rate from a tensor. CUDA's kernel takes only float32.
        self._rate = self.weights.new_zeros((), dtype=torch.float32 if self.weights.is_cuda else torch.float64)
        self.lr = self.settings.lr
        kind, flat_arguments = names.OPTIMISERS[self.settings.name], _FLAT_ARGUMENTS.get(self.settings.name)
        self.flat = flat_arguments is not None and set(self.settings.arguments) <= set(flat_arguments)
        defaults = inspect.signature(kind).parameters
        self.arguments: dict[str, Any] = {
            key: defaults[key].default for key in flat_arguments or ()
        } | self.settings.arguments
        self._general = None if self.flat else self._build_general(kind)

    def _hold(self, parameters: list[nn.Parameter]) -> None:
        for parameter in parameters:
            earlier = _HOLDERS[parameter]() if parameter in _HOLDERS else None
            if earlier not in (None, self):
                earlier.outside.add(parameter)
            _HOLDERS[parameter] = weakref.ref(self)

    def _outsiders(self) -> list[tuple[Tensor, Tensor]]:
        """Return each parameter that lies outside, with its piece of `weights`."""
        pairs = zip(self.parameters, self._pieces, strict=True) if self.outside else ()
        return [(parameter.data, piece) for parameter, piece in pairs if parameter in self.outside]

    def _copy_in(self) -> None:
        for parameter, piece in self._outsiders():
            piece.copy_(parameter)

    def _build_general(self, kind: Callable[..., torch.optim.Optimizer]) -> torch.optim.Optimizer:
        """Many settings are refused only at a step, so one is first taken on a spare parameter."""
        spare = nn.Parameter(self.weights.new_ones(1))
        spare.grad = torch.ones_like(spare)
        try:
            kind([spare], lr=self.lr, **self.settings.arguments).step()
        except (TypeError, ValueError, RuntimeError, AssertionError) as error:
            raise InputError(f"agent.net.optim_spec: {self.settings.name} refuses these settings: {error}") from error
        return kind(self._pieces, lr=self.lr, **self.settings.arguments)

    @property
    def capturable(self) -> bool:
        """Whether a step can be recorded and replayed."""
        return self.flat

    @property
    def lr(self) -> float:
        return self._lr

    @lr.setter
    def lr(self, rate: float) -> None:
        self._lr = rate
        self._rate.fill_(rate)

    @property
    def central(self) -> dict[str, Tensor] | None:
        return self._central

    @central.setter
    def central(self, buffers: dict[str, Tensor]) -> None:
        self.adopt({})
        self._central = buffers

    def rate_at(self, frame: int) -> float:
        scheduler = self.config.lr_scheduler_spec
        return self.settings.lr * (1.0 if scheduler is None else scheduler.factor(frame))

    def schedule(self, frame: int) -> None:
        """Set the learning rate to the schedule's value at `frame`."""
        if self.config.lr_scheduler_spec is not None:
            self.lr = self.rate_at(frame)

    def descend(self, loss: Tensor) -> None:
        """Take one step down `loss`. Other optimisers' parameters get no gradient."""
        descend_together(loss, [self])

    def restart_lookahead(self) -> None:
        """Start the slow copy from the parameters as they are."""
        if self.slow_weights is not None:
            self.slow_weights.copy_(self.buffers()["weights"])

    def buffers(self) -> dict[str, Tensor]:
        self._copy_in()
        buffers = {
            name: getattr(self, name) for name in ("weights", "first_moment", "second_moment", "steps", "slow_weights")
        }
        return {name: buffer for name, buffer in buffers.items() if buffer is not None}

    def adopt(self, buffers: dict[str, Tensor]) -> None:
        """From now on work in these buffers, which another process's optimiser may be using too."""
        if any(parameter in _HOLDERS for parameter in self.outside):
            raise InputError("meta.distributed: Hogwild cannot train a parameter that two Optimisers share")
        self._copy_in()
        for name, buffer in buffers.items():
            setattr(self, name, buffer)
        for parameter, piece, view in zip(
            self.parameters, self._pieces, views(self.weights, self.parameters), strict=True
        ):
            parameter.data = piece.data = view
        self.outside.clear()

    def step(self) -> None:
        """Take one step along `gradients`. With `central` buffers, step those, and then copy them."""
        if self.outside:
            self._copy_in()
            self._step()
            for parameter, piece in self._outsiders():
                parameter.copy_(piece)
        elif self._central is None:
            self._step()
        else:
            self._step_central(self._central)

    def _step_central(self, central: dict[str, Tensor]) -> None:
        own = self.buffers()
        for name, buffer in own.items():
            buffer.copy_(central[name])
        before = self.weights.clone()
        self._step()
        # Adding the change, rather than storing the result, keeps the steps that others took meanwhile.
        central["weights"] += (own.pop("weights") - before).cpu()
        for name, buffer in own.items():
            central[name].copy_(buffer)

    def _step(self) -> None:
        if self.config.clip_grad_val is not None:
            _clip([self.gradients], self.config.clip_grad_val)
        if self._general is not None:
            self._general.param_groups[0]["lr"] = self.lr
            self._general.step()
            self.steps += 1
        elif self.settings.name == "RMSprop":
            self._rmsprop()
        else:
            self._adam()
        if self.slow_weights is not None and (lookahead := self.settings.lookahead):
            due = (self.steps % lookahead.k == 0).float()  # a weight of 0 or 1, since a replay cannot branch
            self.weights.lerp_(self.slow_weights.lerp_(self.weights, lookahead.alpha * due), due)
            self.steps -= lookahead.k * (self.steps >= _LAST_EXACT_COUNT)  # only the place in the period still matters

    def _rmsprop(self) -> None:
        alpha, decay = self.arguments["alpha"], self.arguments["weight_decay"]
        gradients = self.gradients.add(self.weights, alpha=decay) if decay else self.gradients
        self.second_moment.mul_(alpha).addcmul_(gradients, gradients, value=1 - alpha)
        self.weights.addcdiv_(gradients * self._rate, self.second_moment.sqrt().add_(self.arguments["eps"]), value=-1)
        self.steps += 1

    def _adam(self) -> None:
        """Call the kernel behind `torch.optim.Adam(fused=True)`, whose Python wrapper outlasts a small step."""
        beta1, beta2 = self.arguments["betas"]
        kernel = torch._fused_adamw_ if self.settings.name == "AdamW" else torch._fused_adam_
        kernel(
            [self.weights],
            [self.gradients],
            [self.first_moment],
            [self.second_moment],
            [],
            [self.steps.add_(1)],
            lr=self._rate,
            beta1=float(beta1),
            beta2=float(beta2),
            weight_decay=self.arguments["weight_decay"],
            eps=self.arguments["eps"],
            amsgrad=False,
            maximize=False,
        )

    def state_dict(self) -> State:
        state: State = {name: buffer.numpy(force=True) for name, buffer in self.buffers().items()}
        if self._general is not None:
            state["general"] = torch_optimiser_state(self._general)
        if self.config.lr_scheduler_spec is None and self.lr != self.settings.lr:  # the algorithm has set it
            state["lr"] = self.lr
        return state

    def load_state_dict(self, state: State) -> None:
        for name, buffer in self.buffers().items():
            buffer.copy_(torch.tensor(state[name]))
        for parameter, piece in self._outsiders():
            parameter.copy_(piece)
        self.lr = state.get("lr", self.lr)
        if self._general is not None:
            load_torch_optimiser_state(self._general, state["general"])


def descend_together(loss: Tensor, optimisers: list[Optimiser], max_norm: float | None = None) -> None:
    """Take one step of each optimiser down `loss`, with one backward pass. `max_norm` limits their joint gradient."""
    parameters = [parameter for optimiser in optimisers for parameter in optimiser.parameters]
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    torch._foreach_copy_([view for optimiser in optimisers for view in optimiser.gradient_views], gradients)
    if max_norm is not None:
        _clip([optimiser.gradients for optimiser in optimisers], max_norm)
    for optimiser in optimisers:
        optimiser.step()


def _clip(gradients: list[Tensor], limit: float) -> None:
    norms = [torch.linalg.vector_norm(each) for each in gradients]
    norm = norms[0] if len(norms) == 1 else torch.linalg.vector_norm(torch.stack(norms))
    factor = (limit / (norm + 1e-6)).clamp_(max=1.0)
    for each in gradients:
        each.mul_(factor)


def torch_optimiser_state(optimiser: torch.optim.Optimizer) -> State:
    return {
        str(index): {key: value.numpy(force=True) if torch.is_tensor(value) else value for key, value in own.items()}
        for index, own in optimiser.state_dict()["state"].items()
    }


def load_torch_optimiser_state(optimiser: torch.optim.Optimizer, state: State) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    restored = {
        int(index): {key: _like(parameters[int(index)], value) for key, value in own.items()}
        for index, own in state.items()
    }
    optimiser.load_state_dict(optimiser.state_dict() | {"state": restored})


def _like(parameter: Tensor, value: Any) -> Any:
    """Turn a saved array into a tensor, in the parameter's memory layout if it has its shape."""
    if not isinstance(value, np.ndarray):
        return value
    loaded = torch.tensor(value)
    return torch.empty_like(parameter).copy_(loaded) if loaded.shape == parameter.shape else loaded
