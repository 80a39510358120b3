"""Fitted Q evaluation (Le et al., 2019), with an interval from refitting on reweighted episodes (Hao et al., 2021)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from lab.agent.actions import Actions
from lab.agent.estimation.coverage import are_alike
from lab.agent.estimation.transitions import Transitions
from lab.agent.nets.config import MLPConfig
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.target import Target
from lab.engine import Engine
from lab.maths.losses import td_target
from lab.util.seeding import derive_seed

FITS = 5
STUDENT_T = 2.776  # holds 95%, with one degree of freedom fewer than there are fits
WIDTH, BATCH_SIZE, LEARNING_RATE, POLYAK_COEF = 64, 256, 3e-3, 0.1
LEAST_STEPS, STEPS_PER_BACKUP, MOST_STEPS = 600, 35, 20_000
EMPHASIS = 5  # on steps that took the policy's own action: its value rests on them, and the others only help to guess


class FittedQ:
    """The value of a state and an action, if the policy acts from then on."""

    def __init__(self, inputs: int, engine: Engine) -> None:
        # Normalised layers keep the values of actions that were never logged from running away.
        hidden = [(nn.Linear(size, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU()) for size in (inputs, WIDTH)]
        self.network = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(WIDTH, 1))
        config = MLPConfig(type="MLPNet", polyak_coef=POLYAK_COEF)
        self.optimiser = Optimiser(self.network.parameters(), config)
        self.target = Target(self.network, self.optimiser, config)
        self.step = engine.capture(self._step)

    def _step(self, inputs: Tensor, reward: Tensor, discount: Tensor, next_inputs: Tensor) -> Tensor:
        with torch.no_grad():
            target = td_target(reward, discount, self.target.network(next_inputs)[:, 0])
        loss = (self.network(inputs)[:, 0] - target).square().mean()
        self.optimiser.descend(loss)
        self.target.follow()
        return loss.detach()


def fitted_values(data: Transitions, actions: Actions, seed: int, between_steps: Callable[[], None]) -> np.ndarray:
    """Return the mean value of the episodes' first states, by each of several fits."""
    scale = _unit(data)
    as_inputs = _action_inputs(actions, data.action)
    inputs = np.hstack([data.state, as_inputs(data.action)])
    next_inputs = np.hstack([data.next_state, as_inputs(data.next_action)])
    starts = np.hstack([data.state[data.is_first], as_inputs(data.own_action[data.is_first])])
    columns = inputs, data.reward / np.float32(scale), data.discount, next_inputs
    steps, values = _gradient_steps(data), []
    emphasis = np.where(are_alike(data.action, data.own_action, data, actions), EMPHASIS, 1) * data.is_known
    for number in range(FITS):
        rng = np.random.default_rng(derive_seed(seed, number))
        torch.default_generator.manual_seed(derive_seed(seed, "weights", number))
        weights = rng.exponential(size=len(starts))  # a Bayesian bootstrap, which leaves no rare step out
        rows = rng.choice(len(inputs), (steps, BATCH_SIZE), p=(share := weights[data.episode] * emphasis) / share.sum())
        network = _fit(columns, rows, between_steps)
        values.append(np.average(network(torch.from_numpy(starts)).numpy(force=True)[:, 0], weights=weights))
    return np.array(values) * scale


def _fit(columns: tuple[np.ndarray, ...], batches: np.ndarray, between: Callable[[], None]) -> nn.Module:
    engine = Engine("auto")
    q = FittedQ(columns[0].shape[1], engine)
    engine.start("estimate")
    for step, batch in enumerate(batches):
        if step % 500 == 0:
            between()
        q.optimiser.lr = LEARNING_RATE * min(1, 2 * (1 - step / len(batches)))
        q.step.arrays(*(column.take(batch, 0) for column in columns))
    return q.target.network


def _gradient_steps(data: Transitions) -> int:
    """Each backup carries a reward one step further, and all that is beyond three horizons weighs 5%."""
    longest, gamma = np.bincount(data.episode).max(), float(data.discount.max())
    backups = min(1.5 * longest, 3 / max(1 - gamma, 1e-9))
    return int(min(LEAST_STEPS + STEPS_PER_BACKUP * backups, MOST_STEPS))


def _unit(data: Transitions) -> float:
    """Return a size in which neither single rewards vanish nor their sums are out of a fresh network's reach."""
    horizon = min(np.bincount(data.episode).mean(), 1 / max(1 - float(data.discount.max()), 1e-9))
    return float(3 * data.reward.std(dtype=np.float64) + abs(data.reward.mean(dtype=np.float64)) * horizon / 4) or 1e-9


def _action_inputs(actions: Actions, logged: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Choices become one-hot. A Box's dimensions are within ±1 already, or are brought there."""
    slots = len(actions.choices)
    reach = np.where(actions.bounded, 1, abs(logged[:, slots:]).max(axis=0) + 1e-9)

    def as_inputs(action: np.ndarray) -> np.ndarray:
        chosen = [action[:, [slot]] == np.arange(count) for slot, count in enumerate(actions.choices)]
        return np.concatenate([*chosen, action[:, slots:] / reach], axis=1, dtype=np.float32)

    return as_inputs
