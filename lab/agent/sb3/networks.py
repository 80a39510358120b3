"""A saved policy's networks: finding their layers, describing them as a spec does, and loading them into the lab's."""

import re
from dataclasses import dataclass
from itertools import cycle
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import nn

from lab.agent.nets.names import ACTIVATIONS
from lab.agent.nets.network import Network
from lab.agent.sb3.archive import Archive, Weights, class_path
from lab.util.errors import InputError

_NATURE_STRIDES = (4, 2, 1)
_EXTRACTORS = [
    f"stable_baselines3.common.torch_layers.{name}" for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]
# Those that show in the weights or bear only on training, and those that are read. Any other might change the actions.
_KNOWN_KWARGS = {
    *("net_arch", "share_features_extractor", "features_extractor_kwargs", "n_critics", "full_std", "use_sde"),
    *("ortho_init", "log_std_init", "optimizer_class", "optimizer_kwargs", "use_expln"),
    *("activation_fn", "features_extractor_class", "normalize_images", "squash_output", "clip_mean"),
}


class Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


class Stack(NamedTuple):
    """One network, in order. An encoder has three convolutions and a dense layer, each with a ReLU."""

    encoder: list[Layer]
    hidden: list[Layer]
    head: Layer

    @property
    def layers(self) -> list[Layer]:
        return [*self.encoder, *self.hidden, self.head]


class _Unpacker:
    """Hands out layers by the prefix of their names, and knows which nobody took."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.left = {key for key in weights if "_target." not in key}

    def array(self, key: str) -> np.ndarray | None:
        self.left.discard(key)
        return self._weights.get(key)

    def layers(self, *prefixes: str) -> list[Layer]:
        """A module may be one layer, or a sequence in which every other one is an activation."""
        found = []
        for prefix in prefixes:
            for name in (prefix, *(f"{prefix}.{2 * index}" for index in range(len(self._weights)))):
                if f"{name}.weight" in self._weights and f"{name}.bias" in self._weights:
                    self.left -= {f"{name}.weight", f"{name}.bias"}
                    found.append(Layer(self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]))
                elif name != prefix:
                    break
        return found

    def encoder(self, owner: str) -> list[Layer]:
        return self.layers(f"{owner}features_extractor.cnn", f"{owner}features_extractor.linear")

    def stack(self, encoder: list[Layer], *prefixes: str) -> Stack:
        dense = self.layers(*prefixes)
        axes = [layer.weight.ndim for layer in (*encoder, *dense)]
        if not dense or axes != [4, 4, 4, 2] * bool(encoder) + [2] * len(dense):
            raise InputError(f"its weights under {prefixes[-1]} are not those of a built-in policy")
        return Stack(encoder, dense[:-1], dense[-1])


@dataclass(frozen=True)
class Networks:
    actor: Stack
    critics: list[Stack]
    log_std: np.ndarray | None  # where it is a free parameter
    activation: str
    shared: bool = False  # whether the actor's last output is the value

    @classmethod
    def of(cls, archive: Archive) -> Self:
        algorithm, unpacker = archive.algorithm, _Unpacker(archive.weights)
        activation = _activation(archive)
        if algorithm in ("ppo", "a2c"):
            networks = cls._on_policy(archive, unpacker, activation)
        elif algorithm == "dqn":
            networks = cls(unpacker.stack(unpacker.encoder("q_net."), "q_net.q_net"), [], None, activation)
        else:
            networks = cls._off_policy(unpacker, activation)
        if unpacker.left:
            raise InputError(f"only dense and Atari networks can be imported, and it also has {min(unpacker.left)}")
        if not all(np.isfinite(array).all() for array in archive.weights.values()):
            raise InputError("its weights hold a NaN or an infinity")
        return networks

    @classmethod
    def _on_policy(cls, archive: Archive, unpacker: _Unpacker, activation: str) -> Self:
        common = unpacker.encoder("")  # all that there is before version 1.7, as `shared_net` is
        actor, critic = (
            unpacker.stack(unpacker.encoder(owner) or common, "mlp_extractor.shared_net", f"mlp_extractor.{body}", head)
            for owner, body, head in (("pi_", "policy_net", "action_net"), ("vf_", "value_net", "value_net"))
        )
        if archive.type_of("action_space") == "MultiBinary":  # from a logit for each, to one for off and one for on
            pairs = (np.stack([np.zeros_like(part), part], 1).reshape(-1, *part.shape[1:]) for part in actor.head)
            actor = actor._replace(head=Layer(*pairs))
        log_std = unpacker.array("log_std")
        shares = archive.block("policy_kwargs").get("share_features_extractor", True)
        if common and shares and not (actor.hidden or critic.hidden or archive.data.get("use_sde")):
            return cls(actor._replace(head=_joined(actor.head, critic.head)), [], log_std, activation, shared=True)
        return cls(actor, [critic], log_std, activation)

    @classmethod
    def _off_policy(cls, unpacker: _Unpacker, activation: str) -> Self:
        actor = unpacker.stack(unpacker.encoder("actor."), "actor.latent_pi", "actor.mu")
        encoder, names = unpacker.encoder("critic."), {re.match(r"critic\.qf\d+", key) for key in unpacker.left}
        critics = [unpacker.stack(encoder, name) for name in sorted({match[0] for match in names if match})]
        if not critics:
            raise InputError("its weights have no critic")
        actor = actor._replace(head=_joined(actor.head, *unpacker.layers("actor.log_std")))
        critics = [_passing_actions(each) if encoder else each for each in critics]
        return cls(actor, critics, unpacker.array("actor.log_std"), activation)

    def block(self, stack: Stack) -> dict[str, Any]:
        """Return the keys of a `net` block that shape it."""
        widths = [len(layer.bias) for layer in (*stack.encoder[3:], *stack.hidden)]
        if not stack.encoder:
            return {"type": "MLPNet", "hid_layers": widths, "hid_layers_activation": self.activation}
        kernels = [(len(bias), weight.shape[-1]) for weight, bias in stack.encoder[:3]]
        plan = [[*kernel, stride, 0, 1] for kernel, stride in zip(kernels, _NATURE_STRIDES, strict=True)]
        if self.activation == "ReLU" or not any(each.hidden for each in (self.actor, *self.critics)):
            return {
                "type": "ConvNet",
                "conv_hid_layers": plan,
                "fc_hid_layers": widths,
                "hid_layers_activation": "ReLU",
            }
        layers: list[Any] = []  # a ConvNet has one activation throughout
        for channels, kernel, stride, *_ in plan:
            layers += [{"LazyConv2d": {"out_channels": channels, "kernel_size": kernel, "stride": stride}}, "ReLU"]
        layers.append("Flatten")
        for index, width in enumerate(widths):
            layers += [{"LazyLinear": {"out_features": width}}, self.activation if index else "ReLU"]
        return {"type": "TorchArcNet", "arc": {"modules": {"body": {"Sequential": layers}}}}

    @torch.no_grad()
    def load_into(self, algorithm: Any, order: list[int]) -> None:
        """`algorithm` is the built-in that goes with the model. Its first inputs are the model's in this `order`."""
        _load(algorithm.actor, self.actor, order)
        critics = [algorithm.critic] if getattr(algorithm, "critic", None) else getattr(algorithm, "critics", [])
        for network, stack in zip(critics, cycle(self.critics), strict=False):
            _load(network, stack, order)
        if self.log_std is not None:
            algorithm.distribution.log_std.copy_(torch.from_numpy(self.log_std))


def _activation(archive: Archive) -> str:
    """Return the hidden layers', having refused any code that the policy was given."""
    kwargs = archive.block("policy_kwargs")
    if unknown := [key for key, value in kwargs.items() if key not in _KNOWN_KWARGS and value is not None]:
        raise InputError(f"the lab has nothing for policy_kwargs.{unknown[0]}")
    if (extractor := class_path(kwargs.get("features_extractor_class", _EXTRACTORS[0]))) not in _EXTRACTORS:
        raise InputError(f"only dense and Atari networks can be imported, and its features come from {extractor}")
    if "activation_fn" not in kwargs:
        return "Tanh" if archive.algorithm in ("ppo", "a2c") else "ReLU"
    module, _, name = (path := class_path(kwargs["activation_fn"])).rpartition(".")
    if not module.startswith("torch.nn.modules.") or name not in ACTIVATIONS:
        raise InputError(f"its activation_fn is {path}, which is not one of the activations in torch.nn")
    return name


def _joined(*heads: Layer) -> Layer:
    return Layer(*map(np.concatenate, zip(*heads, strict=True)))


def _passing_actions(critic: Stack) -> Stack:
    """Their critic takes the action after the encoder's dense layer, and the lab's before it.

    So that layer gets a unit for each of the action's dimensions, shifted by 1 to pass the ReLU whole.
    """
    *convolutions, last = critic.encoder
    after, *rest = (*critic.hidden, critic.head)
    features = len(last.bias)
    size = after.weight.shape[1] - features
    weight = np.pad(last.weight, (0, size))
    weight[features:, -size:] = np.eye(size)
    wider = Layer(weight, np.pad(last.bias, (0, size), constant_values=1))
    *hidden, head = (Layer(after.weight, after.bias - after.weight[:, features:].sum(1)), *rest)
    return Stack([*convolutions, wider], hidden, head)


def _load(network: Network, stack: Stack, order: list[int]) -> None:
    own = [module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    here, there = ([tuple(layer.weight.shape) for layer in layers] for layers in (own, stack.layers))
    if here != there:
        raise InputError(f"its layers have the shapes {there}, where this environment and agent need {here}")
    for module, layer in zip(own, stack.layers, strict=True):
        module.load_state_dict({name: torch.from_numpy(array) for name, array in layer._asdict().items()})
    own[0].weight[:, : len(order)] = own[0].weight[:, order]
