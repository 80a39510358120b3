"""Exactly what the fused engine covers. A key that is not listed here sends a spec to torch, whatever its value."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from lab.agent.actions import DiscreteActions
from lab.agent.algorithms.actor_critic import ActorCritic
from lab.agent.algorithms.base import Algorithm
from lab.agent.algorithms.dqn import DQN, DoubleDQN, VanillaDQN
from lab.agent.algorithms.ppo import PPO
from lab.agent.algorithms.reinforce import Reinforce
from lab.agent.algorithms.sac import SoftActorCritic
from lab.agent.algorithms.td3 import DDPG, TD3
from lab.agent.nets.config import LossConfig
from lab.agent.nets.network import Dueling, Network
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.wide import WideLinear
from lab.spec.config import Config

Options = dict[str, tuple[Any, ...] | None]  # each key's covered values; None for all


def _any_value(keys: str) -> Options:
    return dict.fromkeys(keys.split())


class Family(NamedTuple):
    engine: str  # an import path
    algorithm: Options
    memory: Options
    discrete_actions: bool = True


_POLICY_GRADIENT = Family(
    "lab.agent.fused.policy_gradient:PolicyGradientEngine",
    _any_value("""
        name gamma lam entropy_coef_spec policy_loss_coef val_loss_coef normalize_v_targets normalize_advantages symlog
        training_frequency num_step_returns center_return
        time_horizon minibatch_size training_epoch clip_eps_spec clip_vloss
    """),
    _any_value("name cross_entropy"),
)
_OFF_POLICY = _any_value("name gamma training_start_step training_frequency training_iter num_step_returns")
_REPLAY = _any_value("name batch_size max_size use_cer alpha epsilon beta_spec")
_Q_LEARNING = Family(
    "lab.agent.fused.q_learning:QLearningEngine",
    _OFF_POLICY | _any_value("action_policy explore_var_spec training_batch_iter"),
    _REPLAY,
)
_CONTINUOUS = Family(
    "lab.agent.fused.continuous:ContinuousEngine",
    _OFF_POLICY
    | _any_value("policy_delay target_entropy fixed_alpha alpha_lr log_alpha_min log_alpha_max symlog")
    | _any_value("explore_var_spec target_noise target_noise_clip twin_critics")
    | {"spectral_norm": (False,)},
    _REPLAY,
    discrete_actions=False,
)
# By exact class: a subclass may have changed anything.
FAMILIES: dict[type[Algorithm], Family] = {
    **dict.fromkeys([PPO, ActorCritic, Reinforce], _POLICY_GRADIENT),
    **dict.fromkeys([VanillaDQN, DQN, DoubleDQN], _Q_LEARNING),
    **dict.fromkeys([SoftActorCritic, TD3, DDPG], _CONTINUOUS),
}

_NET = _any_value("""
    hid_layers hid_layers_activation out_layer_activation layer_norm arc actor_arc critic_arc shared
    init_fn actor_init_std critic_init_std log_std_init normalize img_pad gpu
    loss_spec optim_spec actor_optim_spec critic_optim_spec use_same_optim lr_scheduler_spec clip_grad_val
    update_type update_frequency polyak_coef
""") | {"type": ("MLPNet", "DuelingMLPNet", "TorchArcNet"), "batch_norm": (False,), "batch_renorm": (False,)}
_OPTIMISER = _any_value("lr betas alpha eps weight_decay lookahead") | {"name": ("Adam", "AdamW", "RMSprop")}
_LOSS = _any_value("beta delta reduction") | {"name": ("MSELoss", "SmoothL1Loss", "HuberLoss")}
_ACTIVATIONS = (nn.ReLU, nn.LeakyReLU, nn.Tanh, nn.Sigmoid, nn.SELU, nn.SiLU)
_LAYERS = (nn.Linear, WideLinear, nn.LayerNorm, Dueling, *_ACTIVATIONS)


def obstacles(algorithm: Algorithm) -> Iterator[str]:
    """Name whatever the fused engine would have to ignore or get wrong."""
    family, setup = FAMILIES.get(type(algorithm)), algorithm.setup
    if family is None:
        yield f"the algorithm {type(algorithm).__qualname__}"
    elif setup.device.type != "cpu":
        yield f"the device {setup.device}"
    elif setup.observations.images:
        yield "image observations"
    elif setup.observations.history > 1 and family is not _POLICY_GRADIENT:
        yield "a replay of stacked observations"
    elif isinstance(setup.actions, DiscreteActions) and not family.discrete_actions:
        yield f"{type(algorithm).__name__} with discrete actions"
    else:
        yield from _unlisted("algorithm", setup.config, family.algorithm)
        yield from _unlisted("memory", setup.memory, family.memory)
        for optimiser in algorithm.parts(Optimiser).values():
            yield from _unlisted("net.optim_spec", optimiser.settings, _OPTIMISER)
        for net in (setup.net, setup.critic_net):
            yield from _loss_obstacles(net.loss_spec)
        for network in networks_of(algorithm):
            yield from _network_obstacles(network)


def networks_of(algorithm: Algorithm) -> list[Network]:
    parts = algorithm.parts(nn.Module).values()
    return [module for part in parts for module in part.modules() if isinstance(module, Network)]


def chain_of(network: Network) -> list[nn.Module]:
    """Return the layers that a network's inputs pass through, in order."""
    layers = [*network.body, network.head, *(network.finish.children() if network.finish else ())]
    return [layer for layer in layers if type(layer) is not nn.Identity]


def _network_obstacles(network: Network) -> Iterator[str]:
    if unlisted := list(_unlisted("net", network.config, _NET)):
        yield unlisted[0]  # the rest follow from it, as another kind of network has other keys
        return
    for layer in chain_of(network):
        plain = getattr(layer, "negative_slope", 0.01) == 0.01
        if isinstance(layer, nn.LayerNorm):
            plain = layer.bias is not None and len(layer.normalized_shape) == 1
        if type(layer) not in _LAYERS or not plain:
            yield f"the layer {type(layer).__name__}({layer.extra_repr()})"


def _loss_obstacles(loss: LossConfig) -> Iterator[str]:
    yield from _unlisted("net.loss_spec", loss, _LOSS)
    if loss.arguments.get("beta") == 0:
        yield "net.loss_spec.beta = 0"


def _unlisted(block: str, config: Config, options: Options) -> Iterator[str]:
    for key, value in config:
        covered = options.get(key, ())
        if covered is not None and value not in covered:
            yield f"{block}.{key} = {value}"
