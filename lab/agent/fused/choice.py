"""Choosing between an algorithm's own PyTorch code and its fused twin."""

import logging
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from lab.agent.algorithms.base import Algorithm
from lab.agent.fused.coverage import FAMILIES, obstacles
from lab.agent.records import Choice, Features
from lab.runtime.stage import StageContext
from lab.util.errors import InputError
from lab.util.imports import import_object

logger = logging.getLogger(__name__)


class Learner(Protocol):
    """An algorithm, or an engine in its place."""

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice: ...

    def update(self) -> dict[str, Any]: ...


def choose_engine(algorithm: Algorithm, context: StageContext) -> Learner:
    """Return the fused engine if it does exactly what `algorithm` would, and otherwise `algorithm` itself."""
    if context.engine == "torch" or context.debug:
        logger.info("Engine: torch, as %s", "dev mode checks its gradients" if context.debug else "the spec asks")
        return algorithm
    if reasons := list(dict.fromkeys(obstacles(algorithm))):
        return _fall_back(algorithm, context, "; ".join(reasons))
    return _Deferred(algorithm, context) if context.prepath is None else _compile(algorithm, context)


class _Deferred:
    """A stage with no folder is usually built just to check a spec, so it compiles only if it is used."""

    def __init__(self, algorithm: Algorithm, context: StageContext) -> None:
        self._arguments = algorithm, context

    @cached_property
    def _learner(self) -> Learner:
        return _compile(*self._arguments)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        return self._learner.act(observation, mask)

    def update(self) -> dict[str, Any]:
        return self._learner.update()


def _compile(algorithm: Algorithm, context: StageContext) -> Learner:
    from lab.agent.fused.rehearsal import disagreement

    family = import_object(FAMILIES[type(algorithm)].engine)
    if difference := disagreement(algorithm, family):
        edited = f"{type(algorithm).__name__}'s PyTorch code as it now stands (they differ in {difference})"
        return _fall_back(algorithm, context, edited)
    logger.info("Engine: fused")
    return family(algorithm)


def _fall_back(algorithm: Algorithm, context: StageContext, uncovered: str) -> Algorithm:
    reason = f"the fused engine does not cover {uncovered}"
    if context.engine == "fused":
        raise InputError(f"meta.engine is fused, but {reason}. Use auto or torch")
    logger.info("Engine: torch, as %s", reason)
    return algorithm
