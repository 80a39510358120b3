"""The `net` block of a spec."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from lab.agent.nets import names
from lab.agent.schedules import LearningRateSchedule
from lab.spec.config import (
    Config,
    Count,
    Fraction,
    Importable,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    match_name,
)
from lab.spec.kwargs import Kwargs


def _one_of(choices: Any, what: str) -> AfterValidator:
    return AfterValidator(lambda text: match_name(text, list(choices), what))


Activation = Annotated[str, _one_of(names.ACTIVATIONS, "activation")]
ConvLayer = tuple[PositiveCount, PositiveCount, PositiveCount, Count, PositiveCount]


class LossConfig(Config):
    """A `torch.nn` loss. Further keys are its arguments."""

    model_config = ConfigDict(extra="allow")

    name: Annotated[str, _one_of(names.LOSSES, "loss")] = "MSELoss"
    """The class's name."""

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        names.check_arguments(self.name, names.LOSSES[self.name], self.arguments)
        if self.arguments.get("reduction", "mean") != "mean":
            raise ValueError("losses are always averaged over the batch: leave out `reduction`")
        return self


class LookaheadConfig(Config):
    """Lookahead (Zhang et al., 2019): every `k` steps, the weights are pulled back towards a slow copy."""

    alpha: Fraction = 0.5
    """How far the slow copy moves towards the weights."""
    k: PositiveCount = 5
    """Steps between pulls."""


class OptimiserConfig(Config):
    """A `torch.optim` optimiser, or `RMSpropTFLike`. Further keys are its arguments."""

    model_config = ConfigDict(extra="allow")

    name: Annotated[str, _one_of(names.OPTIMISERS, "optimiser")] = "Adam"
    """The class's name. `Lookahead` takes the inner one's name as `optimizer`, with `alpha` and `k`."""
    lr: NonNegative = 1e-3
    """The learning rate."""
    lookahead: LookaheadConfig | None = None
    """Wraps the optimiser in Lookahead."""

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @model_validator(mode="before")
    @classmethod
    def _unwrap_lookahead(cls, raw: Any) -> Any:
        if not isinstance(raw, dict) or str(raw.get("name")).lower() != "lookahead":
            return raw
        inner = dict(raw)
        lookahead = {key: inner.pop(key) for key in ("alpha", "k") if key in inner}
        name = inner.pop("optimizer", "RAdam")
        return inner | {"name": name, "lookahead": lookahead}

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        names.check_arguments(self.name, names.OPTIMISERS[self.name], self.arguments)
        for key, value in self.arguments.items():
            if key == "betas":
                pair = isinstance(value, list | tuple) and len(value) == 2
                if not (pair and all(_is_amount(beta) and beta < 1 for beta in value)):
                    raise ValueError(f"betas is {value!r}; it must be two numbers from 0 to below 1")
            elif (self.name, key) == ("Adafactor", "eps"):
                continue  # a pair, which torch checks
            elif key in ("eps", "alpha", "momentum", "weight_decay") and not _is_amount(value):
                raise ValueError(f"{key} is {value!r}; it must be a number that is not negative")
        return self


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


class RecurrenceConfig(Config):
    """A recurrent layer between the encoder and the dense layers, whose state is carried through whole episodes."""

    cell: Literal["LSTM", "GRU"] = "LSTM"
    """The kind of layer."""
    size: PositiveCount = 64
    """Its width."""


class NetConfig(Config):
    """What every kind of network is told."""

    type: str
    """MLPNet, DuelingMLPNet, ConvNet, DuelingConvNet, RecurrentNet, TorchArcNet, or `module:Class` for your own."""
    hid_layers_activation: Activation = "ReLU"
    """The `torch.nn` activation of the hidden layers."""
    out_layer_activation: Activation | None = None
    """An activation on the outputs."""
    clip_outputs: Positive | None = None
    """A symmetric bound on the outputs, such as Stable-Baselines3's SAC puts on its means with gSDE."""
    init_fn: Annotated[str, _one_of(names.INITIALISERS, "initialiser")] | None = None
    """A `torch.nn.init` function for the weights, with zero biases. By default PyTorch's own."""
    actor_init_std: NonNegative | None = None
    """An orthogonal gain for the policy's output layer."""
    critic_init_std: NonNegative | None = None
    """An orthogonal gain for the value's output layer."""
    log_std_init: Number | None = None
    """Makes a Gaussian policy's log standard deviation a free parameter with this start; null predicts it."""
    rescale_actions: bool = True
    """Outputs of ±1 stand for a Box action's bounds. If false, they and `log_std_init` are in the environment's own
    units, and are only clipped; that is for the algorithms that do not squash."""
    shared: bool = False
    """One trunk for the policy and the value, in ActorCritic, PPO and their SIL forms."""
    recurrent: RecurrenceConfig | None = None
    """Gives PPO, ActorCritic and PQN a memory of the episode so far."""
    normalize: bool = True
    """Divide images whose space runs up to 255 by 255."""
    img_pad: Count = 0
    """Shift training images at random by up to this many pixels."""
    clip_grad_val: Positive | None = None
    """A limit on each network's gradient norm."""
    loss_spec: LossConfig = LossConfig()
    """The loss for values."""
    optim_spec: OptimiserConfig = OptimiserConfig()
    """The optimiser."""
    actor_optim_spec: OptimiserConfig | None = None
    """The optimiser of the actor or of a shared network, in place of `optim_spec`."""
    critic_optim_spec: OptimiserConfig | None = None
    """The critic's optimiser, in place of `optim_spec`."""
    use_same_optim: bool = False
    """Give the critic the actor's optimiser settings."""
    lr_scheduler_spec: LearningRateSchedule | None = None
    """How the learning rate changes."""
    update_type: Literal["replace", "polyak"] = "polyak"
    """How target networks follow: by copying, or by a moving average."""
    update_frequency: PositiveCount | None = None
    """Frames between target updates: by default 256 for a copy. An average counts every gradient step unless this is
    set, and in SAC and TD3 always."""
    polyak_coef: Fraction = 0.005
    """The weight of the online network in the moving average."""
    gpu: bool | Literal["auto"] = "auto"
    """Whether to use a GPU if there is one; `auto` takes one only for networks that gain from it."""

    @property
    def dueling(self) -> bool:
        return isinstance(self.type, str) and self.type in ("DuelingMLPNet", "DuelingConvNet")

    @property
    def convolutional(self) -> bool:
        """Whether every observation with two to four axes is taken as an image."""
        return False

    def for_role(self, role: Literal["actor", "critic"]) -> Self:
        """Return the settings with that role's own keys in force, and the other's gone."""
        optimiser = self.actor_optim_spec if role == "actor" or self.use_same_optim else self.critic_optim_spec
        return self.model_copy(
            update={"optim_spec": optimiser or self.optim_spec, "actor_optim_spec": None, "critic_optim_spec": None}
        )


class DenseConfig(NetConfig):
    """What the kinds of network that build their own dense layers are told."""

    layer_norm: bool = False
    """Layer normalisation before each dense layer's activation."""
    batch_renorm: bool = False
    """Batch renormalisation of the dense layers' input and after each of their activations, as in CrossQ."""
    full_batch_norm: bool = False
    """Batch normalisation of the dense layers' input and in place of each of their biases, as in XQC."""


class MLPConfig(DenseConfig):
    """Dense layers. Any images pass through a small convolutional network first."""

    hid_layers: list[PositiveCount] = [64, 64]
    """The hidden layers' widths."""
    batch_norm: bool = False
    """Batch normalisation before each activation."""


class ConvConfig(DenseConfig):
    """Convolutions over each image, then dense layers over those and any other features."""

    conv_hid_layers: list[ConvLayer] | None = None
    """One [channels, kernel, stride, padding, dilation] per layer. By default DQN's, or fewer for small images."""
    fc_hid_layers: list[PositiveCount] = [512]
    """The dense layers' widths."""
    batch_norm: bool = False
    """Batch normalisation after every convolution but the first."""

    @property
    def convolutional(self) -> bool:
        return True


class RecurrentConfig(DenseConfig):
    """A recurrent layer over the last `seq_len` observations, from a zero state."""

    fc_hid_layers: list[PositiveCount] = [64]
    """The widths of the dense layers that each observation passes first."""
    cell_type: Literal["GRU", "LSTM", "RNN"] = "GRU"
    """The kind of recurrent layer."""
    rnn_hidden_size: PositiveCount = 64
    """Its width."""
    rnn_num_layers: PositiveCount = 1
    """Its depth."""
    bidirectional: bool = False
    """Read the observations backwards as well."""
    seq_len: PositiveCount = 4
    """How many observations it reads."""


def _check_arc(arc: dict[str, Any]) -> dict[str, Any]:
    arc_layers(arc)
    return arc


def arc_layers(arc: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Return the class name and arguments of each layer in TorchArc's sequential form."""
    modules = arc.get("modules")
    (body,) = modules.values() if isinstance(modules, dict) and len(modules) == 1 else [None]
    listed = body.get("Sequential") if isinstance(body, dict) else None
    if not isinstance(listed, list):
        raise ValueError("only the sequential form is supported: modules.body.Sequential, a list of {Layer: arguments}")
    layers = []
    for entry in listed:
        entry = {entry: None} if isinstance(entry, str) else entry
        if not isinstance(entry, dict) or len(entry) != 1 or not isinstance(next(iter(entry.values())), dict | None):
            raise ValueError(f"a layer is {entry!r}; it must be {{Layer: arguments or null}}")
        ((text, arguments),) = entry.items()
        name = match_name(text, list(names.LAYERS), "layer")
        names.check_arguments(name, names.LAYERS[name], arguments or {})
        layers.append((name, arguments or {}))
    return layers


Arc = Annotated[dict[str, Any], AfterValidator(_check_arc)]


class ArcConfig(NetConfig):
    """A list of `torch.nn` layers. Those up to a `Flatten` see the image; the output layer is added."""

    arc: Arc | None = None
    """The layers, as `{modules: {body: {Sequential: [{LazyLinear: {out_features: 64}}, {ReLU: null}]}}}`."""
    actor_arc: Arc | None = None
    """The actor's layers, in place of `arc`."""
    critic_arc: Arc | None = None
    """The critic's layers, in place of `arc`."""

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.arc is None and self.actor_arc is None:
            raise ValueError("TorchArcNet needs `arc`")
        return self

    @property
    def layers(self) -> list[tuple[str, dict[str, Any]]]:
        return arc_layers(self.arc or self.actor_arc or {})

    @property
    def convolutional(self) -> bool:
        return any("Conv2d" in name for name, _ in self.layers)

    def for_role(self, role: Literal["actor", "critic"]) -> Self:
        arc = (self.actor_arc if role == "actor" else self.critic_arc) or self.arc or self.actor_arc
        return super().for_role(role).model_copy(update={"arc": arc, "actor_arc": None, "critic_arc": None})


class CustomConfig(NetConfig):
    """Your own `torch.nn.Module`, built as `Class(input_shape, **kwargs)`. The output layer is added."""

    type: Importable  # type: ignore[assignment]  # a class, too
    """The module's class, as `module:Class`."""
    kwargs: Kwargs = Field(default_factory=dict)
    """Further arguments of its constructor."""


NET_TYPES: dict[str, type[NetConfig]] = {
    "MLPNet": MLPConfig,
    "DuelingMLPNet": MLPConfig,
    "ConvNet": ConvConfig,
    "DuelingConvNet": ConvConfig,
    "RecurrentNet": RecurrentConfig,
    "TorchArcNet": ArcConfig,
}


def net_kind(name: Any) -> tuple[Any, type[NetConfig]]:
    """Return a `net.type` as it is spelled here, and the schema of its block."""
    if not isinstance(name, str) or ":" in name:
        return name, CustomConfig
    name = match_name(name, list(NET_TYPES), "network type")
    return name, NET_TYPES[name]
