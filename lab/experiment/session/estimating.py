"""The estimate with which an offline session ends, where that is the search's objective."""

from functools import partial

from lab.agent.config import AgentConfig
from lab.agent.estimation.estimate import estimate_value
from lab.experiment.schema import Spec
from lab.experiment.session.plan import SessionPlan, evaluation_seed, stop_if_asked
from lab.experiment.session.policies import build_policy
from lab.results import layout
from lab.results.estimates import Estimate
from lab.runtime.checkpoint import read_state
from lab.runtime.executors.base import Link
from lab.spec.names import find_name

ESTIMATE = "estimate"


def wants_estimate(spec: Spec) -> bool:
    return spec.offline and find_name(spec.meta.search_objective.metric, [ESTIMATE]) is not None


def final_estimate(plan: SessionPlan, frames: int, link: Link) -> float:
    """Estimate the final policy's return, and keep all that was found for the report."""
    spec, policy = plan.spec, build_policy(read_state(layout.policy(plan.prepath, "latest")), trust=True)
    assert spec.dataset is not None and isinstance(spec.agent, AgentConfig)
    seed = evaluation_seed(spec.meta, ESTIMATE)
    value = estimate_value(policy, spec.agent, spec.dataset, spec.dataset, spec.env, seed, partial(stop_if_asked, link))
    found = Estimate(**value, session=plan.prepath.stem, checkpoint="latest", frames=frames)
    found.write(plan.prepath)
    return found.estimate
