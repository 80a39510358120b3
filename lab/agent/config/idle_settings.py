"""Finding the settings that a spec asks for, but that its other choices leave without effect."""

from collections.abc import Iterator

from torch import nn

from lab.agent.algorithms.base import Algorithm
from lab.agent.algorithms.common.distributional import DistributionalDQN
from lab.agent.algorithms.policy_gradient import PolicyGradientWithCritic
from lab.agent.algorithms.tqc import TQC
from lab.agent.algorithms.xqc import XQC
from lab.agent.config.schema import AgentConfig
from lab.agent.memory.config import ReplayConfig
from lab.agent.nets.config import LossConfig
from lab.agent.nets.target import Target
from lab.spec.config import Config


def idle_settings(agent: AgentConfig, algorithm: Algorithm) -> Iterator[str]:
    """Name each with the reason. Only for built-in algorithms: a user's own may read anything."""
    name, net, memory, observations = agent.algorithm.name, agent.net, agent.memory, algorithm.setup.observations
    if net.shared and not isinstance(algorithm, PolicyGradientWithCritic):
        yield f"agent.net.shared ({name} has no shared form)"
    if agent.critic_net and len(algorithm.parts(nn.Module)) < 2 and agent.critic.loss_spec == net.loss_spec:
        yield "agent.critic_net (there is no separate critic)"
    if net.img_pad and not observations.images:
        yield "agent.net.img_pad (there are no images)"
    if observations.settings["normalise"] and not observations.vectors and not algorithm.offline:
        yield "normalize_obs (images are never standardised)"
    unasked = net.polyak_coef in (0, algorithm.defaults.get("net", {}).get("polyak_coef"))
    if algorithm.parts(Target) and net.update_type == "replace" and not unasked and _changed(net, "polyak_coef"):
        yield "agent.net.polyak_coef (update_type is replace)"
    if isinstance(memory, ReplayConfig) and memory.name == "Replay":
        for key in ("alpha", "epsilon", "beta_spec"):
            if _changed(memory, key):
                yield f"agent.memory.{key} (only PrioritizedReplay reads it)"
    if getattr(agent.algorithm, "lam", None) is not None and getattr(agent.algorithm, "num_step_returns", None):
        yield "agent.algorithm.num_step_returns (lam is set)"
    if isinstance(algorithm, TQC | XQC) and agent.critic.loss_spec != LossConfig():
        yield "agent.net.loss_spec (a distribution has a loss of its own)"
    if isinstance(algorithm, DistributionalDQN):
        yield from _idle_distributional(agent, algorithm)


def _idle_distributional(agent: AgentConfig, algorithm: DistributionalDQN) -> Iterator[str]:
    config, usual_loss = agent.algorithm, LossConfig(**algorithm.defaults["net"].get("loss_spec", {}))
    if getattr(config, "categorical", True) and agent.net.loss_spec != usual_loss:
        yield "agent.net.loss_spec (a distribution has a loss of its own)"
    if agent.net.dueling and not algorithm.dueling:
        yield "the Dueling of agent.net.type (agent.algorithm.dueling is false)"
    for switch, keys in (("categorical", ("num_atoms", "v_min", "v_max")), ("noisy", ("noisy_sigma",))):
        if not getattr(config, switch, True):
            yield from (f"agent.algorithm.{key} ({switch} is false)" for key in keys if _changed(config, key))


def _changed(config: Config, key: str) -> bool:
    return getattr(config, key) != type(config).model_fields[key].default
