"""XQC (Palenicek et al., 2025): SAC with batch normalisation, weights of unit norm and categorical critics."""

from typing import Any, ClassVar, Literal

import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor, nn

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.common.clip_warning import ClipWarning
from lab.agent.algorithms.off_policy import Critics, join_with_next
from lab.agent.algorithms.sac import SoftActorCritic, SoftActorCriticConfig
from lab.agent.answers import Answers, critics_answers
from lab.agent.memory.replay import Batch
from lab.agent.memory.return_scale import ReturnScale
from lab.agent.nets.target import Target
from lab.agent.records import Features
from lab.maths.losses import categorical_projection, td_target
from lab.spec.config import Number, Positive, PositiveCount


class XQCConfig(SoftActorCriticConfig):
    num_atoms: PositiveCount = Field(101, ge=2)
    """The values, evenly spaced, that a critic gives probabilities to."""
    v_max: Positive = 5.0
    """The atoms run from minus this to this, in standard deviations of the discounted return."""
    policy_delay: PositiveCount = 3
    """Critic steps for each step of the actor and the temperature."""
    target_entropy: Number | Literal["auto"] = "auto"
    """The entropy that the temperature steers towards: by default -0.5 per dimension."""
    initial_alpha: Positive = 0.01
    """Where the learned temperature starts."""
    symlog: ClassVar[bool] = False  # type: ignore[misc]
    spectral_norm: ClassVar[bool] = False  # type: ignore[misc]


class CategoricalCritics(Critics):
    """Each gives logits over `atoms`, in units of `scale` rewards. Called, they give their (critics, B, 1) means."""

    atoms: Tensor
    scale: Tensor

    def __init__(self, critics: list[nn.Module], atoms: Tensor) -> None:
        super().__init__(critics)
        self.register_buffer("atoms", atoms, persistent=False)  # or a warm start would undo `v_max`
        self.register_buffer("scale", atoms.new_ones(()))

    def logits(self, observation: Features, action: Tensor | None) -> Tensor:
        return super().forward(observation, action)

    def mean(self, probabilities: Tensor) -> Tensor:
        return (probabilities * self.atoms).sum(-1, keepdim=True)

    def forward(self, observation: Features, action: Tensor | None) -> Tensor:
        return self.mean(self.logits(observation, action).softmax(2))


@torch.no_grad()
def normalise_weights(*networks: Any) -> None:
    """Give each dense unit's weights a norm of 1. They would otherwise grow, which lowers the effective rate."""
    for layer in (layer for network in networks for layer in (*network.body, network.head)):
        if isinstance(layer, nn.Linear):
            layer.weight.mul_((layer.weight.square().sum(1, keepdim=True) + 1e-12).rsqrt())


class XQC(SoftActorCritic):
    Config = XQCConfig
    projects_weights = True
    config: XQCConfig
    critics: CategoricalCritics
    target: Target[Any]
    defaults = {
        "net": {
            "hid_layers": [128, 128, 128],
            "full_batch_norm": True,
            "init_fn": "orthogonal_",
            "optim_spec": {"lr": 1e-3},
        },
        "memory": SoftActorCritic.defaults["memory"],
    }
    action_spaces: ClassVar[Any] = (spaces.Box, spaces.Dict, spaces.Tuple)
    logged: ClassVar[Any] = (*SoftActorCritic.logged, "clip_fraction")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        normalise_weights(self.actor)
        self.target.network.train()  # it too is normalised by each batch's own statistics
        self.return_scale = ReturnScale(self.replay, self.config.v_max)
        self.clip_warning = ClipWarning(
            limit=0.5,
            advice=f"at ±agent.algorithm.v_max ({self.config.v_max:g}), so the values are wrong: the time limit is too "
            "short for gamma. Lower gamma until 1 / (1 - gamma) is within it, or raise v_max",
        )

    def make_critics(self) -> CategoricalCritics:
        config = self.config
        critics = [self._critic(config.num_atoms) for _ in range(2)]
        normalise_weights(*critics)
        atoms = torch.linspace(-config.v_max, config.v_max, config.num_atoms, device=self.setup.device)
        return CategoricalCritics(critics, atoms)

    def make_answers(self) -> Answers:
        return super().make_answers() | critics_answers(lambda *asked: self.critics(*asked) * self.critics.scale)

    def target_entropy(self, mask: Tensor | None) -> Tensor | float:
        return super().target_entropy(mask) / (2 if self.config.target_entropy == "auto" else 1)

    def update(self) -> dict[str, Any]:
        self.clip_warning.check(self, self.return_scale.misses_most)
        self.critics.scale.fill_(self.return_scale.measure())
        return super().update()

    def learn(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        diagnostics, errors = self.critic_step(batch, self.critic_noise(batch))
        if self.target.config.update_type == "polyak":
            self.target.follow()
        if self.count_step(every=self.config.policy_delay):
            diagnostics = diagnostics | self.actor_step(batch, self.noise(batch))
        return diagnostics, errors

    def _critic_step(self, batch: Batch, noise: Any) -> tuple[dict[str, Tensor], Tensor]:
        critics, count = self.critics, len(batch.reward)
        with torch.no_grad():
            with self.evaluating():
                proposal = self.propose(batch.next_observation, None, noise)
            both = join_with_next(batch, batch.action, proposal.action)
            first, second = self.target.network.logits(*both)[:, count:].softmax(2)
            lower = torch.where(critics.mean(first) <= critics.mean(second), first, second)
            soft_atoms = critics.atoms - self.log_alpha.exp() * proposal.log_prob
            returns = td_target(batch.reward[:, None] / critics.scale, batch.discount[:, None], soft_atoms)
            target = categorical_projection(lower, returns, critics.atoms)

        log_probabilities = critics.logits(*both)[:, :count].log_softmax(2)
        loss = batch.mean(-(target * log_probabilities).sum(2))
        self.critic_optimiser.descend(loss)
        normalise_weights(*critics)

        value = critics.mean(log_probabilities.detach().exp())
        errors = (critics.mean(target) - value).abs().mean(0)[:, 0]
        clipped = (target[:, 0] + target[:, -1]).mean()
        return {"loss": loss.detach(), "q_value": value.mean() * critics.scale, "clip_fraction": clipped}, errors

    def _actor_step(self, batch: Batch, noise: Tensor | None) -> dict[str, Tensor]:
        diagnostics = super()._actor_step(batch, noise)
        normalise_weights(self.actor)
        return diagnostics
