"""Each family against the torch engine: acting, and updates from the same weights, experience and noise."""

import numpy as np
from gymnasium import spaces
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from lab.agent.fused.coverage import FAMILIES, obstacles
from lab.agent.fused.rehearsal import differences
from lab.util.imports import import_object
from tests.agent.fused.building import build

seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def one_of(*values):
    return st.sampled_from(values)


def block(**strategies):
    return st.fixed_dictionaries(strategies)


FLAG = st.booleans()
ACTIVATION = one_of("ReLU", "Tanh", "SELU", "LeakyReLU", "Sigmoid", "SiLU")
WIDTHS = st.lists(one_of(8, 16, 21, 50, 70), max_size=3)
BATCH = one_of(1, 17, 64, 100)
DISCRETE = one_of(2, 5, 19).map(spaces.Discrete)
BOX = one_of(1, 3).map(lambda size: spaces.Box(-2, 2, (size,)))
# A large epsilon keeps the first steps from magnifying the rounding in gradients that are nearly zero.
STEP = {"lr": one_of(1e-3, 3e-3), "eps": one_of(1e-3, 1e-4), "weight_decay": one_of(0, 0.3)}
OPTIMISER = st.one_of(
    block(name=one_of("Adam", "AdamW"), betas=one_of([0.9, 0.999], [0.4, 0.8]), **STEP),
    block(name=st.just("RMSprop"), alpha=one_of(0.99, 0.8), **STEP),
    block(name=st.just("Lookahead"), optimizer=st.just("Adam"), k=one_of(1, 2), **STEP),
)
LOSS = one_of(
    {"name": "MSELoss"},
    {"name": "SmoothL1Loss"},
    {"name": "SmoothL1Loss", "beta": 0.3},
    {"name": "HuberLoss", "delta": 2.0},
)


@st.composite
def arcs(draw):
    layers = []
    for width in draw(WIDTHS):
        layers.append({"LazyLinear": {"out_features": width, "bias": draw(FLAG)}})
        layers += draw(st.permutations([{draw(ACTIVATION): None}, {"LayerNorm": {"normalized_shape": width}}]))
    return {"type": "TorchArcNet", "arc": {"modules": {"body": {"Sequential": layers}}}}


def nets(types=("MLPNet",), **more):
    dense = block(type=one_of(*types), hid_layers=WIDTHS, hid_layers_activation=ACTIVATION, layer_norm=FLAG)
    training = block(
        optim_spec=OPTIMISER,
        loss_spec=LOSS,
        clip_grad_val=one_of(None, 0.1, 100.0),
        lr_scheduler_spec=one_of(None, {"name": "LinearToZero", "frame": 2000}),
        out_layer_activation=one_of(None, None, "Tanh"),
        **more,
    )
    return st.builds(dict.__or__, dense | arcs(), training)


TARGETS = {
    "update_type": one_of("polyak", "replace"),
    "update_frequency": one_of(None, 1, 45),
    "polyak_coef": one_of(0.1, 0.7),
}
ROUNDS = {
    "gamma": one_of(0.99, 0.6),
    "training_start_step": st.just(30),
    "training_frequency": one_of(1, 7),
    "training_iter": one_of(1, 3),
    "num_step_returns": one_of(1, 3),
}
REPLAY = block(
    name=one_of("Replay", "PrioritizedReplay"),
    batch_size=BATCH,
    max_size=one_of(24, 1000),
    use_cer=FLAG,
    epsilon=st.just(0.01),
    beta_spec=one_of(0.4, {"start_val": 0.2, "end_val": 1.0, "end_step": 50}),
)
SETTING = block(
    observations=one_of(1, 4, 18).map(lambda size: spaces.Box(-9, 9, (size,))),
    env=one_of(
        {}, {"clip_obs": 1.0}, {"normalize_obs": True, "clip_obs": 2.0, "frame_op": "concat", "frame_op_len": 2}
    ),
    copies=one_of(1, 3, 66),
    masked=FLAG,
)


def assert_engines_agree(agent, actions, setting):
    masked = setting["masked"] and not isinstance(actions, spaces.Box)
    if "max_size" in agent.get("memory", {}):  # a replay of stacks is not covered
        setting = setting | {"env": {key: value for key, value in setting["env"].items() if "frame_op" not in key}}
    algorithm = build(agent, actions, **setting | {"masked": masked})
    if normaliser := algorithm.setup.observations.normaliser:
        normaliser.update(np.random.default_rng(0).normal(0.5, 2, (9, len(normaliser.mean))))
    assert not list(obstacles(algorithm))
    family = import_object(FAMILIES[type(algorithm)].engine)

    def unequal(seed):
        return list(differences(type(algorithm), algorithm.setup, family, seed, updates=2))

    if unequal(0):  # on some processor, rounding may put a sample on the other side of a kink
        assert unequal(1) + unequal(2) == []


POLICY = {"gamma": one_of(0.99, 0.6), "entropy_coef_spec": one_of(None, 0.3)}
CRITIC = {"val_loss_coef": one_of(0.5, 2.0), "normalize_v_targets": FLAG}
ROLLOUT = block(name=one_of("OnPolicyBatchReplay", "OnPolicyReplay"), cross_entropy=one_of(1.0, 0.4))
ANY_ACTIONS = st.one_of(DISCRETE, BOX, one_of(spaces.MultiDiscrete([3, 1, 4]), spaces.MultiBinary(2)))
POLICY_NETS = nets(shared=FLAG, log_std_init=one_of(None, -0.5))


@seeded
@given(
    block(
        name=st.just("PPO"),
        time_horizon=one_of(2, 5),
        minibatch_size=one_of(14, 64, 100),
        training_epoch=one_of(1, 2),
        clip_eps_spec=one_of(0.2, 0.03),
        clip_vloss=FLAG,
        normalize_advantages=one_of("standardize", "percentile", "none"),
        symlog=FLAG,
        **POLICY,
        **CRITIC,
    ),
    POLICY_NETS,
    ROLLOUT,
    ANY_ACTIONS,
    SETTING,
)
def test_ppo(algorithm, net, memory, actions, setting):
    assert_engines_agree({"algorithm": algorithm, "net": net, "memory": memory}, actions, setting)


WHOLE_BATCH = POLICY | {"training_frequency": one_of(1, 6), "policy_loss_coef": one_of(1.0, 0.4)}


@seeded
@given(
    block(name=st.just("ActorCritic"), lam=one_of(None, 0.9), normalize_advantages=FLAG, **WHOLE_BATCH, **CRITIC)
    | block(name=st.just("ActorCritic"), num_step_returns=one_of(1, 4), **WHOLE_BATCH, **CRITIC)
    | block(name=st.just("Reinforce"), center_return=FLAG, normalize_advantages=FLAG, **WHOLE_BATCH),
    POLICY_NETS,
    ROLLOUT,
    ANY_ACTIONS,
    SETTING,
)
def test_actor_critic_and_reinforce(algorithm, net, memory, actions, setting):
    assert_engines_agree({"algorithm": algorithm, "net": net, "memory": memory}, actions, setting)


@seeded
@given(
    block(
        name=one_of("VanillaDQN", "DQN", "DoubleDQN"),
        action_policy=one_of("epsilon_greedy", "boltzmann", "random"),
        explore_var_spec=one_of(0.0, 0.4),
        training_batch_iter=one_of(1, 2),
        **ROUNDS,
    ),
    nets(["MLPNet", "DuelingMLPNet"], **TARGETS),
    REPLAY,
    DISCRETE,
    SETTING,
)
def test_q_learning(algorithm, net, memory, actions, setting):
    assert_engines_agree({"algorithm": algorithm, "net": net, "memory": memory}, actions, setting)


@seeded
@given(
    block(
        name=st.just("SAC"),
        policy_delay=one_of(1, 2),
        target_entropy=one_of("auto", 4.0),
        fixed_alpha=one_of(None, 0.3),
        alpha_lr=one_of(None, 0.1),
        log_alpha_min=one_of(-20, -0.01),
        symlog=FLAG,
        **ROUNDS,
    ),
    nets(log_std_init=one_of(None, -0.5), **TARGETS),
    REPLAY,
    BOX,
    SETTING,
)
def test_sac(algorithm, net, memory, actions, setting):
    assert_engines_agree({"algorithm": algorithm, "net": net, "memory": memory}, actions, setting)


@seeded
@given(
    block(
        name=one_of("TD3", "DDPG"),
        policy_delay=one_of(1, 2),
        explore_var_spec=one_of(0.1, 1.0),
        target_noise=one_of(0.0, 0.8),
        target_noise_clip=one_of(0.5, 2.0),
        twin_critics=FLAG,
        **ROUNDS,
    ),
    nets(**TARGETS),
    block(update_type=TARGETS["update_type"], optim_spec=OPTIMISER),
    REPLAY,
    BOX,
    SETTING,
)
def test_td3(algorithm, net, critic_net, memory, actions, setting):
    agent = {"algorithm": algorithm, "net": net, "critic_net": critic_net, "memory": memory}
    assert_engines_agree(agent, actions, setting)
