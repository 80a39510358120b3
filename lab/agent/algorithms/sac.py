"""Soft actor-critic (Haarnoja et al., 2018), also for discrete actions (Christodoulou, 2019)."""

import math
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from gymnasium import spaces
from pydantic import model_validator
from torch import Tensor, nn

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.common.action_noise import ActionNoiseConfig
from lab.agent.algorithms.common.gsde import GSDEConfig
from lab.agent.algorithms.common.stochastic_actor import StochasticActor
from lab.agent.algorithms.off_policy import Critics, OffPolicyConfig
from lab.agent.answers import Answers, critics_answers
from lab.agent.distributions import Gaussian, masked
from lab.agent.memory.replay import Batch
from lab.agent.nets.config import OptimiserConfig
from lab.agent.nets.losses import ValueLoss
from lab.agent.nets.optimiser import Optimiser, descend_together
from lab.agent.nets.target import Target
from lab.agent.records import Features
from lab.maths.losses import soft_q_value, td_target, temperature_loss
from lab.spec.config import NonNegative, Number, Positive, PositiveCount

DISCRETE_ENTROPY_SHARE = 0.6


class SoftActorCriticConfig(OffPolicyConfig):
    policy_delay: PositiveCount = 1
    """Critic steps for each step of the actor, the temperature and the targets."""
    target_entropy: Number | Literal["auto"] = "auto"
    """The entropy that the temperature steers towards: by default -1 per Box dimension, or 0.6·ln(allowed choices)."""
    fixed_alpha: Positive | None = None
    """A constant temperature, in place of a learned one that starts at `initial_alpha`."""
    initial_alpha: Positive = 1.0
    """Where the learned temperature starts."""
    alpha_lr: NonNegative | None = None
    """The temperature's learning rate; by default the actor's."""
    log_alpha_min: Number = -20.0
    """The lowest log temperature."""
    log_alpha_max: Number = 20.0
    """The highest log temperature."""
    symlog: bool = False
    """Compare values and targets on a symmetric log scale."""
    spectral_norm: bool = False
    """Spectral normalisation of each critic's last hidden layer."""
    action_noise: ActionNoiseConfig | None = None
    """Samples Box actions for acting with noise that is correlated over time, at the policy's own deviation."""
    gsde: GSDEConfig | None = None
    """Explore Box actions with state-dependent noise that is held for several steps (gSDE); `{}` for its defaults."""

    @model_validator(mode="after")
    def _check_temperature_range(self) -> Self:
        if self.log_alpha_min > self.log_alpha_max:
            raise ValueError(f"log_alpha_min ({self.log_alpha_min}) is above log_alpha_max ({self.log_alpha_max})")
        return self

    @model_validator(mode="after")
    def _check_one_noise(self) -> Self:
        if self.gsde is not None and self.action_noise is not None:
            raise ValueError("gsde and action_noise each replace the policy's own noise; set one of them to null")
        return self


class Proposal(NamedTuple):
    """What the policy would do: one sampled Box action, or every discrete action with its probability."""

    action: Tensor | None  # (B, dimensions)
    probability: Tensor | None  # (B, choices)
    log_prob: Tensor  # (B, 1) or (B, choices)

    def expectation(self, values: Tensor) -> Tensor:
        return values[:, 0] if self.probability is None else (self.probability * values).sum(1)


class SoftActorCritic(StochasticActor):
    Config: ClassVar[type[SoftActorCriticConfig]] = SoftActorCriticConfig
    config: SoftActorCriticConfig
    defaults = {
        "net": {"hid_layers": [128, 128], "optim_spec": {"lr": 1e-3}},
        "memory": {"batch_size": 128, "max_size": 1_000_000},
    }
    action_spaces: ClassVar[Any] = (spaces.Discrete, spaces.Box, spaces.Dict, spaces.Tuple)
    logged = ("loss", "q_value", "policy_loss", "entropy", "alpha")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.critics = self.make_critics()
        self.critic_optimiser = Optimiser(self.critics.parameters(), setup.critic_net)
        self.target = self.make_target()
        self.value_loss = ValueLoss(setup.critic_net.loss_spec, self.config.symlog)
        alpha = self.config.fixed_alpha or self.config.initial_alpha
        self.log_alpha = nn.Parameter(torch.full((1,), math.log(alpha), device=setup.device))
        alpha_lr = setup.net.optim_spec.lr if self.config.alpha_lr is None else self.config.alpha_lr
        plain_adam = {"optim_spec": OptimiserConfig(lr=alpha_lr), "clip_grad_val": None}
        self.alpha_optimiser = Optimiser([self.log_alpha], setup.net.model_copy(update=plain_adam))
        self.critic_step, self.actor_step = self.captured(self._critic_step), self.captured(self._actor_step)

    def make_critics(self) -> Critics:
        return Critics(self._critic() for _ in range(2))

    def _critic(self, outputs: int = 1) -> nn.Module:
        """A critic of Box actions has this many `outputs`; another has one for each choice."""
        setup = self.setup
        critic = (
            setup.critic(outputs, setup.actions.size) if self.continuous else setup.critic(self.distribution.outputs)
        )
        if self.config.spectral_norm:
            for layer in [layer for layer in critic.body if isinstance(layer, nn.Linear)][-1:]:
                nn.utils.parametrizations.spectral_norm(layer)
        return critic.eval()

    def make_target(self) -> Target[Critics] | None:
        return Target(self.critics, self.critic_optimiser, self.setup.critic_net)

    def make_answers(self) -> Answers:
        return super().make_answers() | critics_answers(self.critics)

    def learn(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        diagnostics, errors = self.critic_step(batch, self.critic_noise(batch))
        if self.count_step(every=self.config.policy_delay):
            diagnostics = diagnostics | self.actor_step(batch, self.noise(batch) if self.continuous else None)
            if self.target is not None and self.target.config.update_type == "polyak":
                self.target.follow()
        return diagnostics, errors

    def _critic_step(self, batch: Batch, noise: Tensor | None) -> tuple[dict[str, Tensor], Tensor]:
        with torch.no_grad(), self.evaluating():
            proposal = self.propose(batch.next_observation, batch.next_mask, noise)
        values, next_values = self.both_values(batch, batch.action if self.continuous else None, proposal.action)
        target = td_target(batch.reward, batch.discount, self.soft_value(next_values.detach(), proposal))
        value = (values if self.continuous else values.gather(2, batch.action.expand(2, -1, -1)))[:, :, 0]
        critic_loss = batch.mean(self.value_loss(value, target.expand_as(value)))
        self.critic_optimiser.descend(critic_loss)
        value = value.detach()
        return {"loss": critic_loss.detach(), "q_value": value.mean()}, (target - value).abs().mean(0)

    def _actor_step(self, batch: Batch, noise: Tensor | None) -> dict[str, Tensor]:
        proposal = self.propose(batch.observation, batch.mask, noise)
        with self.evaluating(), torch.set_grad_enabled(self.continuous):
            values = self.critics(batch.observation, proposal.action)
        policy_loss = -self.soft_value(values, proposal).mean()
        entropy = -proposal.expectation(proposal.log_prob).detach().mean()
        if self.config.fixed_alpha is None:
            alpha_loss = temperature_loss(self.log_alpha[0], entropy, self.target_entropy(batch.mask))
            descend_together(policy_loss + alpha_loss, [self.optimiser, self.alpha_optimiser])
            self.alpha_optimiser.weights.clamp_(self.config.log_alpha_min, self.config.log_alpha_max)
        else:
            self.optimiser.descend(policy_loss)
        return {"policy_loss": policy_loss.detach(), "entropy": entropy, "alpha": self.log_alpha.detach()[0].exp()}

    def critic_noise(self, batch: Batch) -> Any:
        return self.noise(batch) if self.continuous else None

    def propose(self, observation: Features, mask: Tensor | None, noise: Any) -> Proposal:
        outputs = self.actor(observation)
        if isinstance(self.distribution, Gaussian):
            action, log_prob = self.distribution.squash(outputs, noise)
            return Proposal(action, None, log_prob[:, None])
        log_prob = masked(outputs, mask).log_softmax(1)
        return Proposal(None, log_prob.exp(), log_prob)

    def soft_value(self, values: Tensor, proposal: Proposal) -> Tensor:
        """Return (B,) state values with the entropy bonus, from the lower of the critics' `values`."""
        return proposal.expectation(soft_q_value(values, proposal.log_prob, self.log_alpha.detach().exp()))

    def both_values(self, batch: Batch, action: Tensor | None, next_action: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the critics' values now, and those to bootstrap from."""
        assert self.target is not None
        return self.critics(batch.observation, action), self.target.network(batch.next_observation, next_action)

    def target_entropy(self, mask: Tensor | None) -> Tensor | float:
        if self.config.target_entropy != "auto":
            return self.config.target_entropy
        if self.continuous:
            return -self.setup.actions.size
        most = math.log(self.distribution.outputs) if mask is None else mask.sum(1).log().mean()
        return DISCRETE_ENTROPY_SHARE * most
