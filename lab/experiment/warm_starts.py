"""Which of another run's policies each session starts from."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lab.experiment.request import Request
from lab.experiment.schema import Spec
from lab.results import layout
from lab.results.finding import as_policy_file, best_first
from lab.results.saved_spec import read_saved_spec
from lab.util.errors import InputError, naming
from lab.util.paths import Prepath

log = logging.getLogger(__name__)


def with_pinned_source(spec: Spec, request: Request, data_dir: str | Path) -> Spec:
    """Pin the source, since `latest` changes: to one policy's file, or to the trial that has several."""
    if (run := spec.agent.warm_start) is None:
        return spec
    if file := as_policy_file(run):
        return spec.with_warm_start(str(file))
    with naming(f"{spec.name}: agent.warm_start"):
        sources = _sources(request.find_run(run, data_dir))
    if len(sources) < spec.sessions_per_trial:
        message = "agent.warm_start: %d sessions share the %d of %s, so their scores will vary less than new seeds'"
        log.warning(message, spec.sessions_per_trial, len(sources), run)
    if min(len(sources), spec.sessions_per_trial) == 1:
        return spec.with_warm_start(str(layout.policy(sources[0], "best")))
    return spec.with_warm_start(str(replace(sources[0], session=None)))


def with_own_source(spec: Spec, session: Prepath | None = None) -> Spec:
    """Give a session's spec the policy of the source's session of the same number, or else take them in turn."""
    if (run := spec.agent.warm_start) is None or run.endswith(layout.POLICY_EXTENSION):
        return spec
    with suppress(InputError):  # a session that was planned before keeps its source, even if that is gone
        if session and (saved := read_saved_spec(session).data["agent"]["warm_start"]) != run:
            return spec.with_warm_start(saved)
    try:
        sources = sorted(_sources(Prepath.parse(run)), key=lambda source: source.session or 0)
    except InputError:
        return spec  # and the session will say that there is no such policy
    number = spec.meta.session
    source = next((each for each in sources if each.session == number), sources[number % len(sources)])
    return spec.with_warm_start(str(layout.policy(source, "best")))


def _sources(run: Prepath) -> list[Prepath]:
    """Return the run's sessions, best first. Those that failed count only if all did."""
    usable = best_first(run, "best")
    return [each.prepath for each in usable if each.status != "failed"] or [each.prepath for each in usable]
