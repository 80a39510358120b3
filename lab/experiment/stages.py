"""The one place that turns a spec into the stages that its sessions run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lab.agent.online import OnlineStage
from lab.experiment.schema import Spec
from lab.runtime.stage import Stage, StageContext
from lab.util.errors import InputError


@contextmanager
def open_stages(spec: Spec, context: StageContext) -> Iterator[list[Stage]]:
    """Build the spec's stages, in the order in which they run, and close them all whatever happens."""
    with ExitStack() as stack:
        stages = []
        for stage in _build(spec, context):
            stack.callback(stage.close)
            stages.append(stage)
        yield stages


def _build(spec: Spec, context: StageContext) -> Iterator[Stage]:
    meta = spec.meta
    if meta.distributed:
        from lab.agent.hogwild import HogwildStage

        if spec.record is not None:
            raise InputError("record: the workers of meta.distributed cannot be recorded; use `record` mode afterwards")
        yield HogwildStage(spec.agent, spec.env, context, mode=meta.distributed, workers=meta.max_session)
    else:
        yield OnlineStage(spec.agent, spec.env, context, spec.record)
