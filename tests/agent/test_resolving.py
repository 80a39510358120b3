"""Resolving an `agent` block that is resolved already changes nothing."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from lab.agent.algorithms import NAMES, OFFLINE_NAMES
from lab.agent.config import AgentConfig

LOOKAHEAD = {"name": "Lookahead", "optimizer": "Adam"}
OPTIMISERS = st.sampled_from(
    [
        {"lr": 0.1},
        {"name": "adam"},
        {"name": "RMSprop"},
        {"weight_decay": 0.1},
        {"lookahead": {"k": 3}},
        LOOKAHEAD,
        LOOKAHEAD | {"weight_decay": 0.2},
        {"name": "Lookahead", "optimizer": "RMSprop"},
    ]
)
NETS = st.fixed_dictionaries(
    {},
    optional={
        "type": st.sampled_from(["MLPNet", "RecurrentNet", "ConvNet"]),
        "loss_spec": st.sampled_from([{"reduction": "mean"}, {"name": "MSELoss"}, {"name": " smoothl1loss"}]),
        "use_same_optim": st.booleans(),
        **dict.fromkeys(["optim_spec", "actor_optim_spec", "critic_optim_spec"], OPTIMISERS),
    },
)


def resolved(agent):
    return AgentConfig.model_validate(agent).model_dump(mode="json")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(name=st.sampled_from(NAMES + OFFLINE_NAMES), net=NETS, critic_net=st.none() | NETS)
@example(name="PPO", net={"optim_spec": LOOKAHEAD}, critic_net=None)
@example(name="CrossQ", net={"optim_spec": LOOKAHEAD}, critic_net=None)
@example(name="PPO", net={"loss_spec": {"reduction": "mean"}}, critic_net={"loss_spec": {"name": "MSELoss"}})
def test_a_resolved_agent_resolves_to_itself(name, net, critic_net):
    once = resolved({"algorithm": {"name": name}, "net": net, "critic_net": critic_net})
    assert resolved(once) == once


def test_an_optimiser_that_is_given_in_part_inherits_the_rest():
    agent = resolved({"algorithm": {"name": "PPO"}, "net": {"optim_spec": {"name": "Adam", "lr": 1, "lookahead": {}}}})
    assert agent["net"]["optim_spec"]["eps"] == 1e-5
