"""The part of a stage that is the same wherever its experience comes from: updating, reporting and the policy."""

import logging
import math
from statistics import fmean
from typing import Any

import numpy as np
import torch

from lab.agent.algorithms.base import Algorithm, networks_of
from lab.agent.config import AgentConfig
from lab.agent.memory.own import Extensible, were_restored
from lab.agent.memory.replay import Replay
from lab.agent.nets.optimiser import Optimiser
from lab.agent.policy.saved import policy_state
from lab.agent.training.carrier import Carrier
from lab.agent.training.inventory import Inventory
from lab.agent.training.warm_start import warm_start
from lab.runtime.stage import Stage, StageContext
from lab.runtime.state import State
from lab.util.errors import NotFiniteError

logger = logging.getLogger(__name__)


class LearningStage(Stage):
    """Trains one algorithm."""

    def __init__(self, agent: AgentConfig, algorithm: Algorithm, context: StageContext) -> None:
        self.algorithm, self.context = algorithm, context
        self._optimisers = algorithm.parts(Optimiser)
        self._inventory = Inventory(algorithm)
        self._warm_start = agent.warm_start
        self._blocks = agent.model_dump(mode="json", exclude={"warm_start"})
        self._engine = algorithm.setup.engine
        self._late: list[str] = []
        self.carrier = Carrier(algorithm, networks_of(self.algorithm))
        self._start_engine()

    def _start_engine(self) -> None:
        algorithm = self.algorithm
        general = next((each.settings.name for each in self._optimisers.values() if not each.capturable), None)
        obstacle = general and f"{general} with these settings is left to torch.optim, which cannot be recorded"
        if self._engine.makes_tapes and not obstacle:
            priorities = (each.priorities for each in algorithm.parts(Replay).values())
            for part in (*networks_of(algorithm).values(), *priorities):
                if part is not None:
                    part.capture(self._engine)
        self._engine.start(type(algorithm).__name__, obstacle, compile_now=not self.context.dry_run)

    @property
    def engine(self) -> str:
        return self._engine.name

    def operator_seconds(self) -> dict[str, float]:
        return self._engine.seconds

    @property
    def position(self) -> int:
        return self.algorithm.frame

    def begin(self) -> None:
        if self._warm_start is not None:
            warm_start(self.algorithm, self._warm_start)

    def update(self) -> None:
        algorithm = self.algorithm
        for optimiser in self._optimisers.values():
            optimiser.schedule(algorithm.frame)
        algorithm.set_training(True)
        reported = algorithm.update()
        for name, value in reported.items():
            algorithm.diagnostics[name] = value if type(value) is float else _number(value)
        algorithm.set_training(False)
        self.exact_resume &= self._engine.exact
        if algorithm.opt_step:
            self._engine.confirm(type(algorithm).__name__)
        if algorithm.opt_step and "loss" in reported and not math.isfinite(algorithm.diagnostics["loss"]):
            raise self._diverged("The loss is")
        if self.context.debug:
            self._check_gradients()

    def check_weights(self) -> None:
        for name, optimiser in self._optimisers.items():
            if not optimiser.weights.isfinite().all():
                raise self._diverged(f"The weights that `{name}` trains are")

    def _diverged(self, subject: str) -> NotFiniteError:
        return NotFiniteError(
            f"{subject} NaN or infinite at {self.unit.removesuffix('s')} {self.position}, after "
            f"{self.algorithm.opt_step} updates. A lower learning rate or agent.net.clip_grad_val may help"
        )

    def _check_gradients(self) -> None:
        for name, optimiser in self._optimisers.items():
            if not optimiser.gradients.isfinite().all():
                raise self._diverged(f"The gradients that `{name}` follows are")
            idle = [
                tuple(weights.shape)
                for weights in optimiser.parameters
                if weights.grad is None or not weights.grad.any()
            ]
            if idle and optimiser.steps:
                logger.warning("At %d, `%s` got no gradient for weights of shapes %s", self.position, name, idle)

    def metrics(self) -> dict[str, float]:
        algorithm, optimisers = self.algorithm, self._optimisers.values()
        rates = [optimiser.rate_at(algorithm.frame) for optimiser in optimisers]
        row = {"opt_step": algorithm.opt_step, "loss": math.nan, "lr": fmean(rates) if rates else math.nan}
        if self.context.debug:
            row["grad_norm"] = float(np.linalg.norm([optimiser.gradients.norm().item() for optimiser in optimisers]))
        return row | algorithm.scheduled() | algorithm.diagnostics

    def policy_state(self) -> State:
        return policy_state(self.algorithm) | {"agent": self._blocks}

    def state_dict(self) -> State:
        normaliser = self.algorithm.setup.observations.normaliser
        state: State = {"algorithm": self._inventory.save(), "normaliser": normaliser and normaliser.state_dict()}
        if self._engine.makes_tapes:  # networks made in mid-run predict in PyTorch, and so must after a resume
            self._late = [name for name, network in networks_of(self.algorithm).items() if network.captured is None]
        state |= {"late_networks": self._late} if self._late else {}
        return state | self._engine.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._engine.load_state_dict(state)
        self._late = state.get("late_networks", [])
        for name in networks_of(self.algorithm).keys() & self._late:
            networks_of(self.algorithm)[name].captured = None
        self.exact_resume &= self._inventory.load(state["algorithm"])
        self.exact_resume &= were_restored(self.algorithm.parts(Extensible).values())
        if normaliser := self.algorithm.setup.observations.normaliser:
            normaliser.load_state_dict(state["normaliser"])


def _number(value: Any) -> float:
    return (value if isinstance(value, torch.Tensor | np.ndarray) else torch.as_tensor(value)).item()
