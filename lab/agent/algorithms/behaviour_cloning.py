"""Behaviour cloning (Pomerleau, 1991): predict the recorded action, whatever it earned."""

from gymnasium import spaces
from torch import Tensor

from lab.agent.algorithms.base import EVERY_ACTION_SPACE, Setup
from lab.agent.algorithms.offline import Offline
from lab.agent.answers import Answers, distribution_answers
from lab.agent.distributions import distribution_for
from lab.agent.memory.replay import Batch
from lab.agent.nets.optimiser import Optimiser


class BehaviourCloning(Offline):
    bootstraps = False
    action_spaces = (*EVERY_ACTION_SPACE, spaces.Dict, spaces.Tuple)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        actions = setup.actions
        # Bounded actions pass through a tanh, as SAC's and TD3's do, so that those can start from this policy.
        self.squashed = actions.dimensions > 0 and bool(actions.bounded.all())
        self.actor = setup.actor(actions.outputs)
        self.optimiser = Optimiser(self.actor.parameters(), setup.net)
        self.step = self.captured(self._step)

    def make_answers(self) -> Answers:
        """Only choices are learnt as a distribution."""
        actions = self.setup.actions
        return {} if actions.dimensions else distribution_answers(distribution_for(actions, None, self.setup.device))

    def learn(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        self.count_step()
        return self.step(batch)

    def _step(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        errors = self.imitation_loss(batch)
        loss = errors.mean()
        self.optimiser.descend(loss)
        return {"loss": loss.detach()}, errors.detach()
