import math

import numpy as np
import pytest

from tests.agent.helpers import comparable, make_stage, quick_agent, through_disk, trained

RND = "docs.examples.rnd:RND"
PENDULUM = {"name": "Pendulum-v1", "num_envs": 2}


def test_it_trains_on_the_fused_engine_and_resumes_exactly(tmp_path):
    agent = quick_agent(RND)
    straight = trained(agent, PENDULUM, 500, engine="fused")
    resumed = make_stage(agent, PENDULUM, engine="fused")
    resumed.load_state_dict(through_disk(trained(agent, PENDULUM, 150, engine="fused").state_dict(), tmp_path))
    resumed.advance(500, math.inf)
    assert straight.engine == resumed.engine == "fused"
    assert straight.algorithm.distil.history.calls == straight.algorithm.opt_step > 0
    np.testing.assert_equal(comparable(resumed.algorithm.state_dict()), comparable(straight.algorithm.state_dict()))


def test_the_bonus_falls_on_familiar_observations():
    stage = make_stage(quick_agent(RND), PENDULUM)
    angle = np.linspace(2, 4, 100, dtype=np.float32)
    hanging = {"vector": np.stack([np.cos(angle), np.sin(angle), np.zeros_like(angle)], 1)}
    impossible = {"vector": -5 * hanging["vector"]}
    before = stage.algorithm.novelty(hanging).mean()
    stage.advance(1000, math.inf)
    familiar, strange = (stage.algorithm.novelty(each).mean() for each in (hanging, impossible))
    assert familiar < before / 10
    assert familiar < strange / 10


@pytest.mark.parametrize("bonus", [0.0, 0.5])
def test_each_step_earns_the_novelty_of_where_it_led(bonus):
    settings = {"bonus": bonus, "gamma": 0.0, "time_horizon": 64}
    stage = trained(quick_agent(RND, algorithm=settings), {"name": "CartPole-v1"}, 50)
    algorithm = stage.algorithm
    novelty = np.concatenate([algorithm.novelty(step.next_observation) for step in algorithm.rollout._steps])
    np.testing.assert_allclose(algorithm.take_samples().target, 1 + bonus * novelty / novelty.std(), rtol=1e-4)
