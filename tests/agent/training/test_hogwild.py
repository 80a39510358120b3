import contextlib
import math
import multiprocessing

import pytest

from lab.agent.config import AgentConfig
from lab.agent.training.hogwild import HogwildStage
from lab.env.config import EnvConfig
from lab.runtime.stage import StageContext
from lab.util.errors import InputError, LabError
from lab.util.paths import Prepath
from tests.agent.helpers import quick_agent, score, through_disk, toy

ENV = toy("DiscreteBandit", num_envs=2)


def hogwild(name, mode, folder, **context):
    configs = AgentConfig.model_validate(quick_agent(name)), EnvConfig.model_validate(ENV)
    return contextlib.closing(
        HogwildStage(*configs, StageContext(0, prepath=Prepath(folder, "test", 0, 0), **context), mode, workers=2)
    )


@pytest.mark.parametrize(("name", "mode"), [("A2C", "synced"), ("SAC", "shared")])
def test_workers_learn_into_one_set_of_weights_and_resume(name, mode, tmp_path):
    with hogwild(name, mode, tmp_path) as stage:
        stage.begin()
        (other,) = stage._others
        optimiser = stage._own.stage.algorithm.optimiser
        central = optimiser.central or optimiser.buffers()
        before = central["weights"].clone()
        other.call("advance", 100, math.inf)
        assert stage._own.stage.algorithm.opt_step == 0 and not central["weights"].equal(before)
        stage.advance(1600, math.inf)
        assert (stage.position, len(stage.take_episodes())) == (1600, 1500)
        assert score(stage, ENV) == 1
        steps, state = stage.metrics()["opt_step"], through_disk(stage.state_dict(), tmp_path)
    with hogwild(name, mode, tmp_path) as stage:
        stage.load_state_dict(state)
        stage.advance(1700, math.inf)
        assert steps < stage.metrics()["opt_step"] < 1.1 * steps
        assert score(stage, ENV) == 1 and not stage.exact_resume
        stage._others[0].process.kill()
        with pytest.raises(LabError, match="Hogwild worker 1 was killed by SIGKILL"):
            stage.advance(2000, math.inf)


def test_weights_that_are_normalised_between_steps_cannot_be_synced():
    configs = AgentConfig.model_validate(quick_agent("XQC")), EnvConfig(name="Pendulum-v1")
    HogwildStage(*configs, StageContext(0), "shared", workers=2).close()
    with pytest.raises(InputError, match=r"XQC changes its weights between steps.*use `shared`"):
        HogwildStage(*configs, StageContext(0), "synced", workers=2)


def test_a_dry_run_starts_no_process(tmp_path):
    before = set(multiprocessing.active_children())
    with hogwild("A2C", "shared", tmp_path, dry_run=True) as stage:
        stage.begin()
        assert set(multiprocessing.active_children()) <= before
