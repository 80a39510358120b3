"""The one place that turns a spec into the stages that its sessions run."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from lab.agent.training.online import OnlineStage
from lab.experiment.schema import Spec
from lab.runtime.stage import Stage, StageContext
from lab.runtime.state import State, load_whole
from lab.util.errors import DamagedFileError, InputError
from lab.world_model.config import WorldModelConfig

log = logging.getLogger(__name__)


@contextmanager
def open_stages(spec: Spec, context: StageContext) -> Iterator[list[Stage]]:
    """Build the spec's stages, in the order in which they run, and close them all whatever happens."""
    with ExitStack() as stack:
        yield [stack.enter_context(closing(stage)) for stage in _build(spec, context)]


class OpenStages(list[Stage]):
    """A session's stages, which can be closed before it ends, and built again."""

    def __init__(self, spec: Spec, context: StageContext) -> None:
        self._recipe, self._stack = (spec, context), ExitStack()
        self.reopen()

    def reopen(self) -> None:
        self[:] = self._stack.enter_context(open_stages(*self._recipe))
        self.are_open = True

    def load(self, states: list[State]) -> None:
        """Restore the stages that had begun."""
        if not 0 < len(states) <= len(self):
            raise DamagedFileError(f"the checkpoint has {len(states)} stages, and the session {len(self)}")
        for stage, state in zip(self, states, strict=False):
            if lacking := load_whole(stage, state, f"the {stage.name} stage"):
                log.warning("The checkpoint is older than %s, so this resume is not exact.", ", ".join(lacking))
                stage.exact_resume = False

    def close(self) -> None:
        """Release their environments. Where each stage stood can still be read."""
        self.are_open = False
        self._stack.close()


def _build(spec: Spec, context: StageContext) -> Iterator[Stage]:
    meta = spec.meta
    if isinstance(spec.agent, WorldModelConfig):
        from lab.world_model.pipeline import world_model_stages

        if meta.distributed or spec.record is not None:
            raise InputError("a world model cannot have meta.distributed or a record block")
        assert spec.env is not None
        yield from world_model_stages(spec.agent, spec.env, context, spec.dataset)
        return
    if spec.dataset is not None and meta.distributed:
        raise InputError("dataset: the workers of meta.distributed cannot share a dataset")
    if spec.dataset is not None and spec.offline:
        from lab.agent.training.offline import OfflineStage

        if spec.record is not None:
            raise InputError("record: an offline run has no training episodes; use `record` mode afterwards")
        yield OfflineStage(spec.agent, spec.dataset, spec.env, context)
        return
    assert spec.env is not None
    if meta.distributed:
        from lab.agent.training.hogwild import HogwildStage

        if spec.record is not None:
            raise InputError("record: the workers of meta.distributed cannot be recorded; use `record` mode afterwards")
        yield HogwildStage(spec.agent, spec.env, context, mode=meta.distributed, workers=meta.max_session)
    else:
        yield OnlineStage(spec.agent, spec.env, context, spec.record, spec.dataset)
