"""Building a network from its block of the spec."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn

from lab.agent.nets import encoders, names
from lab.agent.nets.config import (
    ArcConfig,
    ConvConfig,
    ConvLayer,
    CustomConfig,
    DenseConfig,
    MLPConfig,
    NetConfig,
    RecurrentConfig,
)
from lab.agent.nets.network import Dueling, Network
from lab.agent.nets.normalisation import BatchNorm, BatchRenorm
from lab.agent.nets.recurrent import CELLS
from lab.agent.nets.wide import dense_layer
from lab.agent.observations import Observations
from lab.agent.records import VECTOR, Features
from lab.util.errors import InputError
from lab.util.imports import import_object

_DQN_CONVOLUTIONS = [(32, 8, 4, 0, 1), (64, 4, 2, 0, 1), (64, 3, 1, 0, 1)]
_DQN_SMALLEST_SIDE = 36
_SMALL_CONVOLUTIONS = [(16, 3, 1, 1, 1), (32, 3, 2, 1, 1)]
# A critic must mix the action with what its encoder found, so it gets a hidden layer even if its kind has none.
_MIXING_WIDTH = 256


def build_network(
    config: NetConfig, observations: Observations, policy_outputs: int = 0, value_outputs: int = 0, action_size: int = 0
) -> Network:
    """Return a network whose outputs are the policy's, then the values. A critic also takes `action_size` inputs."""
    if config.dueling and (policy_outputs or action_size or value_outputs < 2):
        raise InputError(
            f"agent.net.type: {config.type} needs an algorithm that learns a value for each discrete action"
        )
    try:
        with torch.no_grad():
            encoder = _encoder(config, observations)
            probe = _probe(observations.shapes)
            width = (probe[VECTOR] if encoder is None else encoder.eval()(probe)).shape[1]
            recurrent = None if config.recurrent is None else CELLS[config.recurrent.cell](width, config.recurrent.size)
            width = (width if recurrent is None else recurrent.size) + action_size
            body = _body(config, width, mixes=action_size > 0).eval()
            width = body(torch.zeros(2, width)).shape[1]
    except InputError:
        raise
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(f"agent.net does not fit inputs of shape {observations.shapes}: {error}") from error
    head = nn.Linear(width, policy_outputs + value_outputs + config.dueling)
    network = Network(config, encoder, body, head, _finish(config), policy_outputs, recurrent)
    _initialise(network, policy_outputs)
    if recurrent is not None:
        recurrent.favour_remembering()
    if encoder is not None and not isinstance(config, CustomConfig):
        encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.eval()


def _probe(shapes: dict[str, tuple[int, ...]]) -> Features:
    """Return a batch that reveals the layers' output sizes and makes lazy layers real."""
    return {key: torch.zeros(2, *shape) for key, shape in shapes.items()}


def _encoder(config: NetConfig, observations: Observations) -> nn.Module | None:
    shapes = observations.shapes
    if isinstance(config, CustomConfig):
        kind = import_object(config.type) if isinstance(config.type, str) else config.type
        input_shape = shapes if len(shapes) > 1 else next(iter(shapes.values()))
        return encoders.Custom(kind(input_shape, **config.kwargs), _pixels(config, observations))
    if isinstance(config, RecurrentConfig):
        return _recurrent(config, observations)
    if config.convolutional and not observations.images:
        raise InputError(
            f"agent.net: convolutions need images, but the observation is {observations.space}; use MLPNet"
        )
    return _joined(config, observations, shapes) if observations.images else None


def _pixels(config: NetConfig, observations: Observations) -> dict[str, encoders.Pixels]:
    return {leaf.key: encoders.Pixels(config.normalize and leaf.pixels) for leaf in observations.images.values()}


def _joined(config: NetConfig, observations: Observations, shapes: dict[str, tuple[int, ...]]) -> encoders.Joined:
    return encoders.Joined(
        {
            key: nn.Sequential(pixels, *_image_encoder(config, shapes[key]), nn.Flatten())
            for key, pixels in _pixels(config, observations).items()
        }
    )


def _image_encoder(config: NetConfig, shape: tuple[int, ...]) -> list[nn.Module]:
    if isinstance(config, ArcConfig):
        return _arc(_split_arc(config)[0], torch.zeros(2, *shape))
    plan: list[ConvLayer] = _DQN_CONVOLUTIONS if min(shape[1:]) >= _DQN_SMALLEST_SIDE else _SMALL_CONVOLUTIONS
    if isinstance(config, ConvConfig) and config.conv_hid_layers is not None:
        plan = config.conv_hid_layers
    layers: list[nn.Module] = []
    channels = shape[0]
    for index, (width, kernel, stride, padding, dilation) in enumerate(plan):
        layers += [nn.Conv2d(channels, width, kernel, stride, padding, dilation), _activation(config)]
        if index and isinstance(config, ConvConfig) and config.batch_norm:
            layers.append(nn.BatchNorm2d(width))
        channels = width
    return layers


def _recurrent(config: RecurrentConfig, observations: Observations) -> encoders.Recurrent:
    length = observations.history
    shapes = {key: (shape[0] // length, *shape[1:]) for key, shape in observations.shapes.items()}
    joined = _joined(config, observations, shapes)
    each = nn.Sequential(joined, *_dense(config, joined(_probe(shapes)).shape[1], config.fc_hid_layers))
    cell = getattr(nn, config.cell_type)(
        each(_probe(shapes)).shape[1],
        config.rnn_hidden_size,
        config.rnn_num_layers,
        batch_first=True,
        bidirectional=config.bidirectional,
    )
    return encoders.Recurrent(each, cell, length)


def _body(config: NetConfig, width: int, mixes: bool) -> nn.Sequential:
    if isinstance(config, ArcConfig):
        return nn.Sequential(*_arc(_split_arc(config)[1], torch.zeros(2, width)))
    if isinstance(config, MLPConfig):
        return nn.Sequential(*_dense(config, width, config.hid_layers))
    widths = config.fc_hid_layers if isinstance(config, ConvConfig) else []
    return nn.Sequential(*_dense(config, width, widths or [_MIXING_WIDTH] * mixes))


def _dense(config: NetConfig, inputs: int, widths: list[int]) -> list[nn.Module]:
    options = config if isinstance(config, DenseConfig) else DenseConfig(type="MLPNet")
    layers: list[nn.Module] = [BatchRenorm(inputs)] if options.batch_renorm else []
    for width in widths:
        layers.append(dense_layer(inputs, width))
        if isinstance(config, MLPConfig) and config.batch_norm:
            layers.append(BatchNorm(width))
        if options.layer_norm:
            layers.append(nn.LayerNorm(width))
        layers.append(_activation(config))
        if options.batch_renorm:
            layers.append(BatchRenorm(width))
        inputs = width
    return layers


def _activation(config: NetConfig) -> nn.Module:
    return names.ACTIVATIONS[config.hid_layers_activation]()


def _split_arc(config: ArcConfig) -> tuple[list[tuple[str, dict[str, Any]]], list[tuple[str, dict[str, Any]]]]:
    """Return the layers that see an image, and those after them."""
    layers = config.layers
    kinds = [name for name, _ in layers]
    if "Flatten" not in kinds:
        return (layers, []) if config.convolutional else ([], layers)
    cut = kinds.index("Flatten")
    return (layers[:cut], layers[cut + 1 :]) if config.convolutional else ([], layers[:cut] + layers[cut + 1 :])


def _arc(plan: list[tuple[str, dict[str, Any]]], probe: Tensor) -> list[nn.Module]:
    layers = []
    for name, arguments in plan:
        width = [probe.shape[1]] if name in names.SIZED_LAYERS else []
        layer = names.LAYERS[name](*width, **arguments).eval()
        probe = layer(probe)
        layers.append(layer)
    return layers


def _finish(config: NetConfig) -> nn.Module | None:
    layers: list[nn.Module] = [names.ACTIVATIONS[config.out_layer_activation]()] if config.out_layer_activation else []
    if config.dueling:
        layers.append(Dueling())
    return nn.Sequential(*layers) if layers else None


@torch.no_grad()
def _initialise(network: Network, policy_outputs: int) -> None:
    config = network.config
    if config.init_fn is not None:
        initialise = names.INITIALISERS[config.init_fn]
        takes_gain = "gain" in inspect.signature(initialise).parameters
        # A user's module keeps the weights that it gave itself.
        recurrent = [] if network.recurrent is None else list(network.recurrent.children())
        ours = [network.body, network.head, *recurrent] if isinstance(config, CustomConfig) else [network]
        for layer in (layer for part in ours for layer in part.modules() if isinstance(layer, nn.Linear | nn.Conv2d)):
            gain = 1.0 if layer in (network.head, *recurrent) else _gain(config.hid_layers_activation)
            initialise(layer.weight, **({"gain": gain} if takes_gain else {}))
            if layer.bias is not None:
                layer.bias.zero_()
    for rows, head_gain in (
        (slice(policy_outputs), config.actor_init_std),
        (slice(policy_outputs, None), config.critic_init_std),
    ):
        if head_gain is not None:
            nn.init.orthogonal_(network.head.weight[rows], head_gain)
            network.head.bias[rows] = 0


def _gain(activation: str) -> float:
    """√2 is usual for rectifiers and tanh alike; self-normalising and sigmoid layers want 1."""
    return 1.0 if activation in ("SELU", "Sigmoid", "Identity") else math.sqrt(2)
