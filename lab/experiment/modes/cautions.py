"""What a valid spec will do that its author is unlikely to want."""

import re
from collections.abc import Iterator

from lab.experiment.schema import Spec
from lab.util.imports import import_path

_STATEFUL_WRAPPERS = {
    "NormalizeObservation": "is not saved with the policy, and starts afresh in each evaluation; use env.normalize_obs",
    "NormalizeReward": "also rescales the returns that are reported; use env.normalize_reward",
}


def cautions(spec: Spec) -> Iterator[str]:
    for schedule, frame in spec.agent.learning_ends().items():
        end = frame * spec.processes_per_session  # each of Hogwild's workers counts its own frames
        if end < spec.budget:
            yield (
                f"{schedule} takes the learning rate to 0 at {end:,}, so nothing is learnt from there to "
                f"{spec.budget:,}. Raise its `frame`; a saved run must then give way to a new one, "
                "with agent.warm_start"
            )
            break  # the critic's block inherits from the other
    if spec.dataset and spec.agent.prefills_replay:
        for key in spec.dataset.changed(("reward_shift", "reward_scale")):
            yield f"dataset.{key} moves the recorded rewards but not the environment's, and the replay mixes them"
    if spec.eval_env and not (spec.meta.final_eval_episodes or spec.meta.rigorous_eval):
        yield "only `eval` will use eval_env, since meta.final_eval_episodes and meta.rigorous_eval are both 0"
    if (spec.meta.snapshot_frequency or 0) > spec.budget:
        yield f"meta.snapshot_frequency is beyond the budget of {spec.budget:,}, so no snapshot will be kept"
    for wrapper in spec.env.wrappers if spec.env else ():
        path = wrapper.name if isinstance(wrapper.name, str) else import_path(wrapper.name)
        if path.startswith("gymnasium") and (harm := _STATEFUL_WRAPPERS.get(re.split("[.:]", path)[-1])):
            yield f"{path} {harm}"
