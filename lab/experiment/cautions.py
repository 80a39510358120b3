"""What a valid spec will do that its author is unlikely to want."""

from collections.abc import Iterator

from lab.agent.config import AgentConfig
from lab.experiment.schema import Spec
from lab.util.imports import import_path

_STATEFUL_WRAPPERS = {"NormalizeObservation": "env.normalize_obs", "NormalizeReward": "env.normalize_reward"}


def cautions(spec: Spec) -> Iterator[str]:
    if isinstance(spec.agent, AgentConfig):
        yield from _of_agent(spec.agent, spec)
    for wrapper in spec.env.wrappers if spec.env else ():
        path = wrapper.name if isinstance(wrapper.name, str) else import_path(wrapper.name)
        if path.startswith("gymnasium.") and (key := _STATEFUL_WRAPPERS.get(path.rpartition(":")[2])):
            yield f"{path} is not saved with the policy, and starts afresh in each evaluation; use {key}"


def _of_agent(agent: AgentConfig, spec: Spec) -> Iterator[str]:
    schedule = agent.net.lr_scheduler_spec
    if schedule and schedule.frame and schedule.frame < spec.budget and schedule.factor(schedule.frame) == 0:
        yield (
            f"agent.net.lr_scheduler_spec takes the learning rate to 0 at {schedule.frame:,}, so nothing is learnt "
            f"from there to {spec.budget:,}. Raise its `frame`; a saved run must then give way to a new one, "
            "with agent.warm_start"
        )
    if spec.dataset and spec.dataset.reward_shift and not spec.offline:
        yield "dataset.reward_shift moves the recorded rewards but not the environment's, and the replay mixes them"
