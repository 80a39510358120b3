"""Choosing between an algorithm's own PyTorch code and its fused twin."""

import logging
from typing import TYPE_CHECKING

from lab.agent.algorithms.base import Algorithm
from lab.agent.fused.coverage import FAMILIES, obstacles
from lab.runtime.stage import StageContext
from lab.util.errors import InputError
from lab.util.imports import import_object

if TYPE_CHECKING:
    from lab.agent.fused.engine import Engine

logger = logging.getLogger(__name__)


def choose_engine(algorithm: Algorithm, context: StageContext) -> "Engine | Algorithm":
    """Return what should `act` and `update`: the fused engine if it does exactly what `algorithm` would."""
    if context.engine == "torch" or context.debug:
        logger.info("Engine: torch, as %s", "dev mode checks its gradients" if context.debug else "the spec asks")
        return algorithm
    reasons = list(dict.fromkeys(obstacles(algorithm)))
    if not reasons:
        from lab.agent.fused.rehearsal import disagreement

        family = import_object(FAMILIES[type(algorithm)].engine)
        if (difference := disagreement(algorithm, family)) is None:
            logger.info("Engine: fused")
            return family(algorithm)
        reasons = [f"{type(algorithm).__name__}'s PyTorch code as it now stands (they differ in {difference})"]
    reason = f"the fused engine does not cover {'; '.join(reasons)}"
    if context.engine == "fused":
        raise InputError(f"meta.engine is fused, but {reason}. Use auto or torch")
    logger.info("Engine: torch, as %s", reason)
    return algorithm
