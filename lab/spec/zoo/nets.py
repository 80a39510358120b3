"""The `net` and `critic_net` blocks, from `policy`, `policy_kwargs` and the learning rate."""

from typing import Any

from lab.spec.zoo.entry import Block, Entry

_POLICIES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy", "MlpLstmPolicy", "CnnLstmPolicy", "MultiInputLstmPolicy")
_NATURE_CNN_WIDTH = 512


def sees_images(entry: Entry) -> bool:
    if (policy := entry.get("policy", "MlpPolicy")) not in _POLICIES:
        raise entry.error("policy", f"the lab has only {', '.join(_POLICIES)}")
    return bool(policy.startswith("Cnn"))


def widths(entry: Entry, default: Any, critic_key: str) -> tuple[list[int], list[int]]:
    """Return the actor's and the critic's."""
    given = entry.policy.get("net_arch")
    arch = default if given is None else given
    if isinstance(arch, list) and len(arch) == 1 and isinstance(arch[0], dict):  # as before SB3 1.8
        arch = arch[0]
    separate = critic_key and isinstance(arch, dict) and arch.keys() <= {"pi", critic_key}
    pair = (arch.get("pi", []), arch.get(critic_key, [])) if separate else (arch, arch)
    if not all(isinstance(each, list) and all(type(width) is int for width in each) for each in pair):
        either = f", or dict(pi=[...], {critic_key}=[...])" if critic_key else ""
        raise entry.policy.error("net_arch", f"should be a list of widths{either}")
    return pair


def nets(entry: Entry, layers: tuple[list[int], list[int]], activation: str, lr: float, optimiser: Block) -> Block:
    """Return `net`, and `critic_net` if that differs. The other arguments are the algorithm's defaults."""
    chosen = _class_name(entry.policy.get("activation_fn", activation))
    if sees_images(entry):
        actor, critic = ({"fc_hid_layers": [_NATURE_CNN_WIDTH, *each]} for each in layers)
        net: Block = {"type": "ConvNet", "hid_layers_activation": chosen if any(layers) else "ReLU"}
        if net["hid_layers_activation"] != "ReLU":
            entry.notices.append(f"The image encoder uses {chosen} too, where Stable-Baselines3's uses ReLU.")
    else:
        actor, critic = ({"hid_layers": each} for each in layers)
        net = {"type": "MLPNet", "hid_layers_activation": chosen}
    lr, falls = entry.scheduled("learning_rate", lr)
    net |= actor | {
        "normalize": entry.policy.flag("normalize_images", True),
        "optim_spec": _optimiser(entry, optimiser) | {"lr": lr, "lookahead": None},
        "lr_scheduler_spec": {"name": "LinearToZero", "frame": entry.of_budget()} if falls else None,
    }
    return {"net": net} if actor == critic else {"net": net, "critic_net": critic}


def _optimiser(entry: Entry, default: Block) -> Block:
    name = _class_name(entry.policy.get("optimizer_class", default["name"]))
    if entry.policy.get("optimizer_kwargs") is None and name == default["name"]:
        return default
    return entry.policy.inner("optimizer_kwargs").rest() | {"name": name}


def _class_name(path: Any) -> str:
    return str(path).rpartition(".")[2]
