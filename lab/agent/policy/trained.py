"""A trained policy: from an environment's observation to its action, and to what its algorithm makes of it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lab.agent.acting import MASK, NetworkPolicy, PolicyModule, carried_networks, initial_states, step_modules
from lab.agent.actions import Actions, describe_actions
from lab.agent.answers import Question
from lab.agent.nets.network import Network
from lab.agent.observations import Observations
from lab.agent.policy.intake import Intake
from lab.agent.policy.questions import Respondent
from lab.agent.policy.saved import rebuild_actor, rebuild_algorithm, restore
from lab.agent.policy.units import stated_units
from lab.agent.records import STARTS, STATE, Features
from lab.agent.sb3.observations import ImportedObservations
from lab.engine import Captured
from lab.env.actors import RandomActor
from lab.env.spaces import Batched
from lab.env.spaces.action_rows import one_action
from lab.experience.spaces import space_from_json
from lab.runtime.state import State
from lab.spec.trust import Trust
from lab.util.errors import InputError


class _Situation(NamedTuple):
    """N observations, with what the policy remembers from before them."""

    raw: Features
    states: dict[str, np.ndarray]
    starts: np.ndarray
    mask: np.ndarray | None


class Policy:
    """Acts, and answers questions. One that has a state, or sees several observations, remembers until `reset`.

    Each method takes one raw observation or a batch, whose rows are separate environments. `mask` is the observation's
    `info["action_mask"]` or `action_masks()`, if any. One in the observation is found unasked.
    """

    def __init__(
        self,
        observations: Observations,
        actions: Actions,
        network: PolicyModule | Network | None,
        squashed: bool = False,
        masked: bool = False,
    ) -> None:
        self.observation_space, self.action_space = observations.space, actions.space
        self.observations, self.actions, self.squashed, self.masked = observations, actions, squashed, masked
        self.module = NetworkPolicy(network, actions, squashed) if isinstance(network, Network) else network
        self.network = getattr(self.module, "network", None)
        self.modules: dict[str, PolicyModule] = {}  # all that acting runs, by the keys of their states
        if self.module is not None:
            layers = dict(self.module.named_modules(prefix="+policy"))
            self.modules = {STATE: self.module.eval()} | carried_networks(self.module, layers)
        self._remembers = observations.history > 1 or bool(initial_states(self.modules, 1))
        self._intake = Intake(observations.space, actions.space, masked)
        self._random, self._rng = RandomActor(actions.space, seed=0), np.random.default_rng()
        self._saved: State = {}  # from which the algorithm is rebuilt at the first question
        self._trust: Trust = False
        self._captured: Captured | None = None  # `step` on the engine, for a subclass that has one
        self.reset()

    @classmethod
    def from_state(cls, state: State, trust: Trust = False) -> Self:
        kind = ImportedObservations if state.get("imported") else Observations
        observations = kind(space_from_json(state["observation_space"]), **state["observations"])
        if observations.normaliser is not None:
            observations.normaliser.load_state_dict(state["normaliser"])
        actions = describe_actions(space_from_json(state["action_space"]), state.get("rescale_actions", True))
        module: PolicyModule | Network | None = None
        if "own_policy" in state:
            module = rebuild_algorithm(state, observations, actions, trust).make_policy_module()
            restore(module, state["own_policy"], type(module).__name__)
        elif state["net"] is not None:
            module = rebuild_actor(state, observations, trust)
        policy = cls(observations, actions, module, state["squashed"], state["masked"])
        policy._intake.learn_preprocessing(state)
        policy._saved, policy._trust = state, trust
        return policy

    def act(self, observation: Any, mask: Any = None, *, stochastic: bool = False) -> Any:
        """Return the environment's action: the greedy one, or a sample of the policy's distribution."""
        batch, allowed, count = self._intake.read(observation, mask)
        action = self._act(batch, allowed, np.zeros(count or 1, bool), stochastic, self._critics)
        return one_action(self.action_space, action, 0) if count is None else action

    def act_batch(
        self, observation: Batched, mask: np.ndarray | None, starts: np.ndarray, stochastic: bool = False
    ) -> Batched:
        """`act` for evaluation, which checks nothing and runs no critic. `starts` flags the episodes that begin."""
        return self._act(observation, mask, starts, stochastic, {})

    def reset(self, which: Any = None) -> None:
        """Forget the episode so far, when a new one starts: in every row of the batch, or those flagged in `which`."""
        if which is None:
            self._past: Features | None = None
            self.states: dict[str, np.ndarray] = {}
            self._starting = np.zeros(0, bool)
        elif self._past is not None:
            if np.shape(which) != self._starting.shape:
                raise InputError(f"reset needs a flag for each of the {len(self._starting)} rows (found {which!r})")
            self._starting = self._starting | np.asarray(which, bool)

    def seed(self, seed: int) -> None:
        """Fix the stochastic actions from here on."""
        self._random, self._rng = RandomActor(self.action_space, seed), np.random.default_rng(seed)

    def probabilities(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Return the probability of each choice, slot after slot."""
        return self._ask(Respondent.probabilities, observation, mask)

    def value(self, observation: Any, mask: Any = None) -> Any:
        """Return the discounted return that is expected from here."""
        return self._ask(Respondent.value, observation, mask)

    def q_values(self, observation: Any, action: Any = None, *, mask: Any = None) -> Any:
        """Return the value of the environment's `action`; by default of every choice, or of its own Box action."""
        return self._ask(Respondent.q_values, observation, mask, action)

    def step(
        self, features: Features, states: Features, starts: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Features]:
        """Return the greedy action as `Choice` holds it, and the next states."""
        outputs, states = step_modules(self.modules, _with_mask(features, mask), states, starts)
        return self.modules[STATE].greedy(outputs, mask), states

    def __getstate__(self) -> dict[str, Any]:
        """A copy rebuilds the algorithm when it needs it."""
        return {name: value for name, value in vars(self).items() if name != "_respondent"}

    @cached_property
    def _respondent(self) -> Respondent:
        if not self._saved:
            raise InputError("this policy has only `act`, and no stochastic actions, probabilities or values")
        algorithm = rebuild_algorithm(self._saved, self.observations, self.actions, self._trust)
        return Respondent(algorithm, self.modules[STATE], self._saved.get("rewards") or stated_units({}, {}))

    @cached_property
    def _critics(self) -> dict[str, NetworkPolicy]:
        """The algorithm's own recurrent networks, which must see every step that is acted on."""
        nets = (self._saved.get("agent", {}).get(block) or {} for block in ("net", "critic_net"))
        try:
            return self._respondent.critics if any(net.get("recurrent") for net in nets) else {}
        except InputError:  # acting needs no critic, and a question will say what is wrong
            return {}

    def _act(
        self, batch: Batched, mask: np.ndarray | None, starts: np.ndarray, stochastic: bool, critics: dict[str, Any]
    ) -> Batched:
        if self.module is None:
            return self._random.act_batch(batch, mask, starts)
        now = self._situation(batch, mask, starts, critics)
        if stochastic or critics:
            asked, states = self._question(now, critics)
            action = self._respondent.sample(asked) if stochastic else self._greedy(asked)
        elif self._captured is not None:
            action, states = self._captured.arrays(self.observations.normalise(now.raw), *now[1:])
        else:
            with torch.inference_mode():
                chosen, after = self.step(*self._tensors(now))
            action, states = chosen.numpy(), {key: state.numpy() for key, state in after.items()}
        if self._remembers or critics:
            self._past, self.states, self._starting = now.raw, states, np.zeros(len(starts), bool)
        return self.actions.to_env(action)

    @torch.no_grad()
    def _greedy(self, asked: Question) -> np.ndarray:
        return self.modules[STATE].greedy(asked.outputs, asked.mask).numpy()

    def _ask(self, answer: Callable[..., np.ndarray], observation: Any, mask: Any, action: Any = None) -> Any:
        if self.module is None:
            raise InputError("this policy acts at random, and has only `act`")
        respondent = self._respondent
        batch, allowed, count = self._intake.read(observation, mask)
        now = self._situation(batch, allowed, np.zeros(count or 1, bool), self._critics)
        asked = self._question(now, self._critics)[0]
        if action is not None:
            asked = asked._replace(action=torch.tensor(self.actions.from_env(self._intake.action(action, count))))
        answers = answer(respondent, asked)
        return answers if count is not None else answers[0] if answers.ndim > 1 else answers.item()

    def _situation(
        self, batch: Batched, mask: np.ndarray | None, starts: np.ndarray, critics: dict[str, Any]
    ) -> _Situation:
        observations, newest = self.observations, self.observations.encode(batch)
        if not (self._remembers or critics):
            return _Situation(newest, {}, starts, mask)
        if self._past is None or starts.all():
            initial = initial_states(self.modules | critics, len(starts))
            return _Situation(observations.remember(None, newest), initial, np.ones(len(starts), bool), mask)
        if len(starts) != len(self._starting):
            raise InputError(
                f"this policy remembers {len(self._starting)} episodes, but is given {len(starts)} observations; "
                "call reset() first"
            )
        if critics.keys() - self.states.keys():
            raise InputError("the critic has not seen this episode, as `act_batch` played it; call reset() first")
        starts = starts | self._starting
        states = {key: state for key, state in self.states.items() if key in self.modules or key in critics}
        if starts.any():
            initial = initial_states(self.modules | critics, len(starts))
            states = {key: np.where(starts[:, None], initial[key], state) for key, state in states.items()}
        return _Situation(observations.remember(self._past, newest, starts), states, starts, mask)

    def _tensors(self, now: _Situation) -> tuple[Features, Features, Tensor, Tensor | None]:
        features = {key: torch.from_numpy(part) for key, part in self.observations.normalise(now.raw).items()}
        states = {key: torch.from_numpy(state.copy()) for key, state in now.states.items()}
        return features, states, torch.from_numpy(now.starts), None if now.mask is None else torch.from_numpy(now.mask)

    @torch.no_grad()
    def _question(self, now: _Situation, critics: dict[str, Any]) -> tuple[Question, dict[str, np.ndarray]]:
        """Return it, and the states that acting would move on to."""
        features, states, starts, mask = self._tensors(now)
        outputs, after = step_modules(self.modules | critics, _with_mask(features, mask), states, starts)
        asked = Question(features | states | {STARTS: starts}, outputs, mask, None, self._rng)
        return asked, {key: state.numpy() for key, state in after.items()}


def _with_mask(features: Features, mask: Tensor | None) -> Features:
    return features if mask is None else features | {MASK: mask}
