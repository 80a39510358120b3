"""Behaviour cloning (Pomerleau, 1991): predict the recorded action, whatever it earned."""

from torch import Tensor

from lab.agent.actions import BoxActions, DiscreteActions
from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.offline import Offline
from lab.agent.answers import Answers, distribution_answers
from lab.agent.distributions import Categorical
from lab.agent.memory.replay import Batch
from lab.agent.nets.optimiser import Optimiser


class BehaviourCloning(Offline):
    bootstraps = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        actions = setup.actions
        # Bounded actions pass through a tanh, as SAC's and TD3's do, so that those can start from this policy.
        self.squashed = isinstance(actions, BoxActions) and bool(actions.bounded.all())
        self.actor = setup.actor(actions.size if isinstance(actions, BoxActions) else sum(actions.choices))
        self.optimiser = Optimiser(self.actor.parameters(), setup.net)
        self.step = self.captured(self._step)

    def make_answers(self) -> Answers:
        actions = self.setup.actions
        return distribution_answers(Categorical(actions)) if isinstance(actions, DiscreteActions) else {}

    def learn(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        self.count_step()
        return self.step(batch)

    def _step(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        errors = self.imitation_loss(batch)
        loss = errors.mean()
        self.optimiser.descend(loss)
        return {"loss": loss.detach()}, errors.detach()
