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
from lab.agent.nets.recurrent import CELLS, RecurrentLayer
from lab.agent.nets.wide import dense_layer
from lab.agent.observations import Observations
from lab.agent.records import VECTOR, Features, to_tensors
from lab.util.errors import InputError
from lab.util.imports import import_object

_DQN_CONVOLUTIONS = [(32, 8, 4, 0, 1), (64, 4, 2, 0, 1), (64, 3, 1, 0, 1)]
_DQN_SMALLEST_SIDE = 36
_SMALL_CONVOLUTIONS = [(16, 3, 1, 1, 1), (32, 3, 2, 1, 1)]
# A critic must mix the action with what its encoder found, so it gets a hidden layer even if its kind has none.
_MIXING_WIDTH = 256
_XQC_BATCH_NORM: dict[str, Any] = {"eps": 1e-3, "momentum": 0.01}


def build_network(
    config: NetConfig,
    observations: Observations,
    policy_outputs: int = 0,
    value_outputs: int = 0,
    action_size: int = 0,
    *,
    encoder_of: Network | None = None,
    trunk_of: Network | None = None,
) -> Network:
    """Return a network whose outputs are the policy's, then the values. A critic also takes `action_size` inputs.

    It may use the very encoder of another network, or its trunk, which is all but the output layer.
    """
    if config.dueling and (policy_outputs or action_size or value_outputs < 2):
        raise InputError(
            f"agent.net.type: {config.type} needs an algorithm that learns a value for each discrete action"
        )
    _check_sharing(encoder_of, trunk_of, action_size)
    if trunk_of is None:
        encoder, recurrent, body, width = _trunk(config, observations, action_size, encoder_of)
    else:
        encoder, recurrent, body, width = trunk_of.encoder, trunk_of.recurrent, trunk_of.body, trunk_of.head.in_features
    head = nn.Linear(width, policy_outputs + value_outputs + config.dueling)
    network = Network(config, encoder, body, head, _finish(config), policy_outputs, recurrent, action_size)
    lender = encoder_of or trunk_of
    _initialise(network, policy_outputs, shared=set() if lender is None else set(lender.modules()))
    if recurrent is not None and trunk_of is None:
        recurrent.favour_remembering()
    if encoder is not None and lender is None and not isinstance(config, CustomConfig):
        encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.eval()


def build_actor(
    config: NetConfig, observations: Observations, policy_outputs: int, value_outputs: int, **shared: Network | None
) -> Network:
    """A saved policy is built again from its block alone, so that must describe any layers that it shares."""
    actor = build_network(config, observations, policy_outputs, value_outputs, 0, **shared)
    if any(shared.values()) and repr(actor) != repr(build_network(config, observations, policy_outputs, value_outputs)):
        raise InputError(
            "an actor can share only layers that agent.net describes, but agent.critic_net has others; "
            "build the actor first, and let the critic share its layers"
        )
    return actor


def _check_sharing(encoder_of: Network | None, trunk_of: Network | None, action_size: int) -> None:
    if encoder_of and trunk_of:
        raise InputError("a network takes `encoder_of` or `trunk_of`, not both")
    if encoder_of and encoder_of.encoder is None:
        raise InputError(
            "`encoder_of`: that network has no encoder, as its dense layers see a vector directly; "
            "share those with `trunk_of`, or set agent.net.type to module:Class"
        )
    if trunk_of and trunk_of.action_size != action_size:
        raise InputError(
            f"`trunk_of`: that network's trunk takes {trunk_of.action_size} numbers of action, and this one's "
            f"{action_size}; share only the encoder, with `encoder_of`"
        )


@torch.no_grad()
def _trunk(
    config: NetConfig, observations: Observations, action_size: int, encoder_of: Network | None
) -> tuple[nn.Module | None, RecurrentLayer | None, nn.Sequential, int]:
    """Return the encoder, the recurrent layer, the body, and the width of what they give."""
    try:
        encoder = _encoder(config, observations) if encoder_of is None else encoder_of.encoder
        probe = _probe(observations.shapes)
        probe = probe if encoder_of is None else to_tensors(probe, encoder_of.head.weight.device)
        width = (probe[VECTOR] if encoder is None else encoder.eval()(probe)).shape[1]
        recurrent = None if config.recurrent is None else CELLS[config.recurrent.cell](width, config.recurrent.size)
        width = (width if recurrent is None else recurrent.size) + action_size
        body = _body(config, width, mixes=action_size > 0).eval()
        return encoder, recurrent, body, body(torch.zeros(2, width)).shape[1]
    except InputError:
        raise
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(f"agent.net does not fit inputs of shape {observations.shapes}: {error}") from error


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
    if options.full_batch_norm:
        layers.append(BatchNorm(inputs, **_XQC_BATCH_NORM))
    for width in widths:
        layers.append(dense_layer(inputs, width, bias=not options.full_batch_norm))
        if options.full_batch_norm:
            layers.append(BatchNorm(width, **_XQC_BATCH_NORM))
        elif isinstance(config, MLPConfig) and config.batch_norm:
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
    if config.clip_outputs:
        layers.append(nn.Hardtanh(-config.clip_outputs, config.clip_outputs))
    if config.dueling:
        layers.append(Dueling())
    return nn.Sequential(*layers) if layers else None


@torch.no_grad()
def _initialise(network: Network, policy_outputs: int, shared: set[nn.Module]) -> None:
    config = network.config
    if config.init_fn is not None:
        initialise = names.INITIALISERS[config.init_fn]
        takes_gain = "gain" in inspect.signature(initialise).parameters
        # A user's module keeps the weights that it gave itself.
        recurrent = [] if network.recurrent is None else list(network.recurrent.children())
        ours = [network.body, network.head, *recurrent] if isinstance(config, CustomConfig) else [network]
        fresh = (layer for part in ours for layer in part.modules() if layer not in shared)
        for layer in (layer for layer in fresh if isinstance(layer, nn.Linear | nn.Conv2d)):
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
