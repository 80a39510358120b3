import math

import pytest

from lab.agent.config import AgentConfig
from lab.agent.training.online import OnlineStage
from lab.env.config import EnvConfig
from lab.runtime.checkpoint import write_state
from lab.runtime.stage import StageContext
from lab.util.errors import InputError
from tests.agent.helpers import make_stage, quick_agent, score, toy, trained

ENV = toy("BoxBandit", num_envs=4, normalize_obs=True)


def started_from(source, name, folder, **blocks):
    write_state(folder / "policy", source.policy_state())
    return make_stage(quick_agent(name, warm_start=str(folder / "policy"), **blocks), ENV, seed=5)


def test_a_warm_start_acts_like_its_source(tmp_path):
    source = trained(quick_agent("TD3"), ENV, 2000)
    warm = started_from(source, "SAC", tmp_path)
    assert score(warm, ENV) == pytest.approx(score(source, ENV)) and score(warm, ENV) > 0.9
    assert warm.algorithm.target.weights.equal(source.algorithm.critic_optimiser.weights)
    with pytest.raises(InputError, match=r"body.0.weight is \(32, 2\) there and \(8, 2\) here"):
        started_from(source, "SAC", tmp_path, net={"hid_layers": [8]})


def test_lookahead_does_not_pull_back_to_fresh_weights(tmp_path):
    source = make_stage(quick_agent("PPO"), ENV)
    warm = started_from(source, "PPO", tmp_path, net={"optim_spec": {"name": "Lookahead", "optimizer": "Adam"}})
    assert warm.algorithm.optimiser.slow_weights.equal(source.algorithm.optimiser.weights)


def test_a_spread_is_not_taken_for_a_value_and_another_activation_is_remarked_on(tmp_path, caplog):
    source = make_stage(quick_agent("SAC"), ENV)
    warm = started_from(source, "PPO", tmp_path, net={"shared": True})
    size, theirs, ours = warm.algorithm.setup.actions.size, source.algorithm.actor.head, warm.algorithm.actor.head
    assert ours.weight[:size].equal(theirs.weight[:size]) and not ours.weight[size].equal(theirs.weight[size])
    assert "hid_layers_activation is ReLU" in caplog.text


def test_critics_with_another_activation_are_left_behind(tmp_path):
    env, path = toy("BoxBandit"), tmp_path / "policy"
    source = make_stage(quick_agent("TD3", critic_net={"hid_layers_activation": "Tanh"}), env)
    write_state(path, source.policy_state())
    warm = make_stage(quick_agent("TD3", warm_start=str(path)), env, seed=5).algorithm
    assert warm.optimiser.weights.equal(source.algorithm.optimiser.weights)
    assert not warm.critic_optimiser.weights.equal(source.algorithm.critic_optimiser.weights)


def test_only_begin_reads_the_source(tmp_path):
    agent = AgentConfig.model_validate(quick_agent("PPO", warm_start=str(tmp_path / "gone")))
    stage = OnlineStage(agent, EnvConfig.model_validate(ENV), StageContext(seed=0, engine="torch"))
    stage.load_state_dict(stage.state_dict())
    stage.advance(8, math.inf)
    with pytest.raises(InputError, match="there is no policy file"):
        stage.begin()
