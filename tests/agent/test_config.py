import pytest

from lab.agent.algorithms import NAMES
from lab.agent.config import AgentConfig
from lab.spec.validation import validate
from lab.util.errors import InputError


def agent(name, **blocks):
    return validate(AgentConfig, blocks | {"algorithm": {"name": name, **blocks.get("algorithm", {})}}, "spec.json")


@pytest.mark.parametrize("name", NAMES)
def test_a_resolved_block_resolves_to_itself(name):
    resolved = agent(name.lower()).model_dump(mode="json")
    assert resolved["algorithm"]["name"] == name
    assert validate(AgentConfig, resolved, "saved.json").model_dump(mode="json") == resolved


def test_setting_one_key_leaves_its_neighbours_defaults():
    plain = agent("DQN")
    changed = agent("DQN", algorithm={"explore_var_spec": {"end_step": 7}}, net={"optim_spec": {"eps": 0.1}})
    assert changed.algorithm.explore_var_spec == plain.algorithm.explore_var_spec.model_copy(update={"end_step": 7})
    assert (changed.net.optim_spec.lr, changed.net.hid_layers) == (plain.net.optim_spec.lr, plain.net.hid_layers)


def test_another_optimiser_inherits_only_the_learning_rate():
    optimiser = agent("PPO", net={"optim_spec": {"name": "sgd"}}).net.optim_spec
    assert (optimiser.name, optimiser.lr, optimiser.arguments) == ("SGD", agent("PPO").net.optim_spec.lr, {})


def test_each_role_gets_its_own_settings():
    net = {"hid_layers": [5], "actor_optim_spec": {"lr": 0.1}, "critic_optim_spec": {"lr": 0.2}}
    rates = [
        (config.actor.optim_spec.lr, config.critic.optim_spec.lr)
        for config in (
            agent("PPO", net=net),
            agent("PPO", net=net | {"use_same_optim": True}),
            agent("PPO", net=net, critic_net={"optim_spec": {"lr": 0.3}}),
        )
    ]
    assert rates == [(0.1, 0.2), (0.1, 0.1), (0.1, 0.3)]
    critic = agent("CrossQ", net=net).critic
    assert (critic.hid_layers, critic.batch_renorm) == ([5], True)


def test_all_faults_come_at_once_with_the_nearest_names():
    with pytest.raises(InputError) as raised:
        agent(
            "DQN",
            algorithm={"gama": 0.9},
            net={"hid_layers_activation": "rellu", "optim_spec": {"weight_decai": 0.1}},
            memory={"max_size": 1.5},
        )
    for text in ("algorithm.gama", "gamma", "ReLU", "weight_decay", "memory.max_size"):
        assert text in str(raised.value)


def test_unknown_names_are_reported_together():
    with pytest.raises(InputError, match=r"(?s)algorithm.name.*PPO.*net.type.*MLPNet"):
        agent("PP0", net={"type": "MLPNett"})


@pytest.mark.parametrize("settings", [{"eps": [1, 2]}, {"weight_decay": None}, {"betas": [None, 0.9]}, {"betas": 0.9}])
def test_an_optimisers_numbers_are_checked(settings):
    with pytest.raises(InputError, match=f"{next(iter(settings))} is "):
        agent("PPO", net={"optim_spec": settings})


def test_a_schedule_that_cannot_rise_is_not_asked_to():
    with pytest.raises(InputError, match=r"(?s)rate_decay only shrinks.*ExponentialLR multiplies"):
        agent(
            "DQN",
            algorithm={"explore_var_spec": {"name": "rate_decay", "start_val": 0.1, "end_val": 1}},
            net={"lr_scheduler_spec": {"name": "ExponentialLR", "gamma": 1.1}},
        )
