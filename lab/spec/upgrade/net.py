"""The `agent.net` and `agent.critic_net` blocks."""

import copy
import math
from typing import Any

from lab.spec.lookup import find_spec_file
from lab.spec.names import find_name
from lab.spec.parsing import parse_file
from lab.spec.upgrade.context import Block, Context, drop_nulls, fill, inner_block
from lab.util.errors import InputError

_DEAD = ("lr", "lr_decay_frequency", "clip_grad")
_MLP = {"hid_layers", "batch_norm", "layer_norm"}
_CONVOLUTIONAL = {"conv_hid_layers", "fc_hid_layers", "batch_norm"}
# The keys that only some types of network take.
KEYS = {
    "MLPNet": _MLP,
    "DuelingMLPNet": _MLP,
    "ConvNet": _CONVOLUTIONAL,
    "DuelingConvNet": _CONVOLUTIONAL,
    "RecurrentNet": {"fc_hid_layers", "cell_type", "rnn_hidden_size", "rnn_num_layers", "bidirectional", "seq_len"},
    "TorchArcNet": {"arc", "actor_arc", "critic_arc"},
}
_ALL_KEYS = set().union(*KEYS.values())
_DEFAULTS = {
    "out_layer_activation": None,
    "init_fn": None,
    "actor_init_std": None,
    "critic_init_std": None,
    "log_std_init": None,
    "normalize": False,
    "clip_grad_val": None,
    "lr_scheduler_spec": None,
    "update_type": "replace",
    "update_frequency": 1,
    "polyak_coef": 0.0,
}
_SWITCHES = ("batch_norm", "layer_norm", "normalize", "shared", "use_same_optim", "bidirectional", "gpu")
_OPTIMISER_KEYS = ("optim_spec", "actor_optim_spec", "critic_optim_spec")
_SHARED_OPTIMISERS = {"GlobalAdam": "Adam", "GlobalRMSprop": "RMSprop"}
_TORCH_RATES = {"RMSprop": 1e-2, "Adagrad": 1e-2, "ASGD": 1e-2, "Rprop": 1e-2, "Adadelta": 1.0, "Adamax": 2e-3}
# PyTorch's own settings of Adam, for the algorithms whose defaults here differ from them.
_TORCH_ADAM: dict[str | None, Block] = {
    "PPO": {"eps": 1e-8},
    "PPOSIL": {"eps": 1e-8},
    "CrossQ": {"betas": (0.9, 0.999)},
}
_ONE_NETWORK = ("Reinforce", "SARSA", "VanillaDQN", "DQN", "DoubleDQN")
_WITH_TARGETS = ("DQN", "DoubleDQN", "SoftActorCritic")
# The other actor_X and critic_X keys become `net.X` and `critic_net.X`.
_OWN_ROLE_KEYS = ("optim_spec", "arc", "init_std")


def upgrade_nets(agent: Block, context: Context, algorithm: str | None) -> None:
    net = inner_block(agent, "net")
    if algorithm in _ONE_NETWORK:
        context.drop_unused(net, "agent.net", [key for key in net if key.startswith(("actor_", "critic_"))])
    _split_roles(agent, net, context)
    _upgrade_net(net, "agent.net", context, algorithm)
    critic = agent.get("critic_net")
    if isinstance(critic, dict) and "type" in critic:
        _upgrade_net(critic, "agent.critic_net", context, algorithm)
    if algorithm == "CrossQ":
        critic = inner_block(agent, "critic_net")
        if find_name(critic.get("type", net.get("type", "MLPNet")), ["MLPNet", "ConvNet", "RecurrentNet"]):
            fill(critic, {"batch_renorm": False})
    if algorithm in _WITH_TARGETS and find_name(net.get("update_type"), ["polyak"]) and net.get("polyak_coef") == 0:
        context.notices.append("agent.net.polyak_coef is 0, as by default in SLM Lab, so the targets will never move.")


def upgrade_net_key(key: str) -> str:
    """The new path, within `agent`, of a key of `net`."""
    role, _, rest = key.partition("_")
    if role not in ("actor", "critic") or not rest or rest in _OWN_ROLE_KEYS:
        return f"net.{key}"
    return f"net.{rest}" if role == "actor" else f"critic_net.{rest}"


def upgrade_optimiser_name(name: Any) -> Any:
    """Whether an optimiser is shared between processes follows from `meta.distributed` here."""
    shared = find_name(name, _SHARED_OPTIMISERS)
    return _SHARED_OPTIMISERS[shared] if shared else name


def _split_roles(agent: Block, net: Block, context: Context) -> None:
    moved = [key for key in net if upgrade_net_key(key) != f"net.{key}"]
    if net.get("shared") is True or net.get("use_same_optim") is True:  # One network, or two built alike.
        context.drop_unused(net, "agent.net", [key for key in moved if key.startswith("critic_")])
    elif moved and agent.get("critic_net") is None:
        common = {key: copy.deepcopy(value) for key, value in net.items() if key not in moved}
        own = {key.removeprefix("critic_"): net.pop(key) for key in moved if key.startswith("critic_")}
        agent["critic_net"] = common | own
    net.update({key.removeprefix("actor_"): net.pop(key) for key in moved if key.startswith("actor_")})


def _upgrade_net(net: Block, path: str, context: Context, algorithm: str | None) -> None:
    if find_name(net.get("type"), ["HydraMLPNet"]):
        raise InputError(f"{path}.type: HydraMLPNet serves several environments at once, which is not supported")
    context.drop_dead(net, path, _DEAD)
    drop_nulls(net, ["update_type", "update_frequency", "polyak_coef"])
    net.update({key: False for key in _SWITCHES if key in net and net[key] is None})
    if isinstance(arc_file := net.pop("arc_file", None), str) and net.get("arc") is None:
        net["arc"] = parse_file(find_spec_file(arc_file))
    if kind := find_name(net.get("type"), KEYS):
        context.drop_unused(net, path, _ALL_KEYS - KEYS[kind])
        fill(net, {"batch_norm": "Conv" in kind} if "batch_norm" in KEYS[kind] else {})
        fill(net, {} if kind == "TorchArcNet" else {"layer_norm": False})
    if net.get("lr_scheduler_spec") == {}:
        net["lr_scheduler_spec"] = None
    if context.version == 5 and find_name(net.get("update_type"), ["polyak"]) and net.get("update_frequency") != 1:
        context.drop_unused(net, path, ["update_frequency"])
    if isinstance(frames := net.get("update_frequency"), float) and 0 < frames < 1e300:
        net["update_frequency"] = math.ceil(frames)
    fill(net, _DEFAULTS | {"gpu": False if context.version == 4 else "auto"})
    fill(inner_block(net, "loss_spec"), {"name": "MSELoss"})
    inner_block(net, "optim_spec")
    for key in _OPTIMISER_KEYS:
        if isinstance(net.get(key), dict):
            _upgrade_optimiser(net[key], algorithm)


def _upgrade_optimiser(optimiser: Block, algorithm: str | None) -> None:
    fill(optimiser, {"name": "Adam"})
    optimiser.update({key: upgrade_optimiser_name(optimiser[key]) for key in ("name", "optimizer") if key in optimiser})
    with_own_rate = find_name(optimiser["name"], _TORCH_RATES)
    fill(optimiser, {"lr": _TORCH_RATES[with_own_rate] if with_own_rate else 1e-3})
    if find_name(optimiser["name"], ["Adam"]):
        fill(optimiser, _TORCH_ADAM.get(algorithm, {}))
