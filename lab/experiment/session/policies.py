"""A session's `best` and `latest` policies: choosing, writing and building them."""

import numpy as np

from lab.agent.policy.trained import Policy
from lab.results import layout
from lab.runtime.checkpoint import write_state
from lab.runtime.stage import Stage
from lab.runtime.state import State, copy_state, require_parts
from lab.spec.trust import Trust
from lab.util.errors import NotFiniteError
from lab.util.paths import Prepath
from lab.util.trees import leaves
from lab.world_model.config import KIND


def build_policy(state: State, trust: Trust) -> Policy:
    """The one place where a saved state becomes something that acts."""
    if state.get("kind") == KIND:
        from lab.world_model.policy import WorldModelPolicy

        return WorldModelPolicy.from_state(state)
    return Policy.from_state(state, trust=trust)


def sound_policy_state(stage: Stage) -> State | None:
    """Return a copy of the stage's policy, refusing one with a NaN so that it never replaces a good one."""
    state = stage.policy_state()
    for path, leaf in leaves(state, branches=(dict, list, tuple)).items():
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f" and np.isnan(leaf).any():
            raise NotFiniteError(f"the policy has a NaN in {path.replace('/', '.')}; a lower learning rate may help")
    return state and copy_state(state)


class PolicyKeeper:
    """Holds the best policy so far. It is part of each checkpoint, so its file can always be written again."""

    def __init__(self, prepath: Prepath) -> None:
        self.best_score: float | None = None
        self._best: State | None = None
        self._prepath = prepath

    @property
    def written(self) -> bool:
        return any(layout.policy(self._prepath, name).exists() for name in ("best", "latest"))

    def consider(self, stage: Stage, score: float | None) -> None:
        """Keep the stage's policy if it scores at least as well as any before: on a tie, more training wins."""
        if score is None or (self.best_score is not None and score < self.best_score):
            return
        if (state := sound_policy_state(stage)) is not None:
            self.best_score, self._best = score, state

    def best_unless(self, latest: State | None) -> State | None:
        """Return the best policy, or None if that is `latest`."""
        ours, theirs = (leaves(each, branches=(dict, list, tuple)) for each in (self._best or latest, latest))
        is_same = ours.keys() == theirs.keys() and all(np.array_equal(ours[path], theirs[path]) for path in ours)
        return None if is_same else self._best

    def write(self, latest: State | None) -> None:
        if latest is not None:
            write_state(layout.policy(self._prepath, "latest"), latest)
            write_state(layout.policy(self._prepath, "best"), self._best or latest)

    def state_dict(self) -> State:
        return {"score": self.best_score, "policy": self._best}

    def load_state_dict(self, state: State) -> None:
        require_parts(state, ("score", "policy"), "the best policy")
        self.best_score, self._best = state["score"], state["policy"]
