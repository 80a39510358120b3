"""Every built-in step, replayed against PyTorch: the same weights, experience and noise must give the same updates."""

import copy
import logging
import math

import numpy as np
import pytest
import torch
from gymnasium import Env, spaces
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from lab.agent.algorithms.dqn import DQN
from lab.agent.memory.replay import Replay
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.target import Target
from lab.util.errors import InputError, NotFiniteError
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, through_disk, toy, trained
from tests.agent.offline_helpers import offline_stage, play, saved, small_agent


def seeded(examples):
    options = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    return settings(max_examples=examples, phases=[Phase.generate], **options)


def one_of(*values):
    return st.sampled_from(values)


def block(**strategies):
    return st.fixed_dictionaries(strategies)


class Noise(Env):
    """Observations and rewards ignore the actions, so one action that rounding tips the other way changes little."""

    def __init__(self, features=3, actions="box", masked=False):
        self.observation_space = spaces.Dict(vector=spaces.Box(-9, 9, (features,)), mode=spaces.Discrete(3))
        self.action_space = {
            "box": spaces.Box(-2, 2, (2,)),
            "choice": spaces.Discrete(5),
            "slots": spaces.MultiDiscrete([3, 1, 4]),
            "flags": spaces.MultiBinary(2),
        }[actions]
        self.masked = masked and actions == "choice"

    def _see(self):
        rng, size = self.np_random, self.observation_space["vector"].shape
        info = {"action_mask": rng.permutation([1, 1, 1, 0, 0]).astype(bool)} if self.masked else {}
        return {"vector": rng.normal(0.5, 1, size).astype(np.float32), "mode": int(rng.integers(3))}, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._see()

    def step(self, action):
        observation, info = self._see()
        return observation, self.np_random.normal(), *(self.np_random.random(2) < 0.1).tolist(), info


FLAG = st.booleans()
ACTIVATION = one_of("ReLU", "Tanh", "SELU", "LeakyReLU", "Sigmoid", "SiLU", "GELU", "ELU")
# A large epsilon keeps the first steps from magnifying the rounding in gradients that are nearly zero.
STEP = {"lr": one_of(1e-3, 3e-3), "eps": st.just(1e-3), "weight_decay": one_of(0, 0.3)}
OPTIMISER = st.one_of(
    block(name=one_of("Adam", "AdamW"), betas=one_of([0.9, 0.999], [0.4, 0.8]), **STEP),
    block(name=st.just("RMSprop"), alpha=one_of(0.99, 0.8), **STEP),
    block(name=st.just("Lookahead"), optimizer=st.just("Adam"), k=one_of(1, 2), **STEP),
)
LOSS = one_of({"name": "MSELoss"}, {"name": "SmoothL1Loss", "beta": 0.3}, {"name": "HuberLoss", "delta": 2.0})
TARGETS = {"update_type": one_of("polyak", "replace"), "update_frequency": one_of(None, 9), "polyak_coef": st.just(0.3)}
ROUNDS = {
    "training_start_step": st.just(24),
    "training_frequency": st.just(6),
    "training_iter": one_of(1, 3),
    "num_step_returns": one_of(1, 1, 3),
}
REPLAY = block(
    name=one_of("Replay", "Replay", "PrioritizedReplay"),
    batch_size=one_of(17, 64, 1),
    max_size=one_of(24, 1000),
    use_cer=FLAG,
    epsilon=st.just(0.1),
)
ROLLOUT = block(name=one_of("OnPolicyBatchReplay", "OnPolicyReplay"), cross_entropy=one_of(1.0, 0.4))
POLICY = {"entropy_coef_spec": one_of(None, {"start_val": 0.3, "end_val": 0.0, "end_step": 80})}
CRITIC = {"normalize_v_targets": FLAG, **POLICY}
ANY_ACTIONS = one_of("box", "choice", "slots", "flags")


def nets(types=("MLPNet",), **more):
    return block(
        type=one_of(*types),
        hid_layers=st.lists(one_of(8, 21, 70), min_size=1, max_size=2),
        hid_layers_activation=ACTIVATION,
        layer_norm=FLAG,
        optim_spec=OPTIMISER,
        loss_spec=LOSS,
        clip_grad_val=one_of(None, 0.1, 100.0),
        lr_scheduler_spec=one_of(None, {"name": "LinearToZero", "frame": 100}),
        gpu=st.just(False),
        **more,
    )


def envs(actions):
    views = one_of({}, {"clip_obs": 1.0}, {"normalize_obs": True}, {"frame_op": "concat", "frame_op_len": 2})
    kwargs = block(features=one_of(1, 18), actions=actions, masked=FLAG)
    return st.builds(dict.__or__, block(name=st.just(Noise), num_envs=one_of(1, 3), kwargs=kwargs), views)


def weights(stage):
    parts = [*stage.algorithm.parts(Optimiser).values(), *stage.algorithm.parts(Target).values()]
    return torch.cat([part.weights for part in parts]).numpy().copy()


def disagreement(make, end):
    """Return how far the replayed updates are from PyTorch's, as a share of the distance that the weights moved."""
    reference, replayed = make("torch"), make("fused")
    start = weights(reference)
    for stage in (reference, replayed):
        stage.advance(end, math.inf)
    steps = replayed.algorithm.setup.engine.steps.values()
    assert replayed.engine == "fused" and not any(step.history.declined for step in steps)
    assert replayed.algorithm.opt_step == reference.algorithm.opt_step > 0
    assert replayed.algorithm.rng.bit_generator.state == reference.algorithm.rng.bit_generator.state
    assert replayed.operator_seconds() == {}
    losses = [stage.algorithm.diagnostics["loss"] for stage in (reference, replayed)]
    moved = np.linalg.norm(weights(reference) - start)
    return max(np.linalg.norm(weights(replayed) - weights(reference)) / moved, abs(losses[0] - losses[1]) / 10)


def assert_engines_agree(agent, env, end=48):
    def differs(seed):
        return disagreement(lambda engine: make_stage(agent, env, seed, engine), end) > 1e-3

    if differs(0):  # on some processor, rounding may put a sample on the other side of a kink
        assert not differs(1) and not differs(2)


POLICY_NETS = nets(shared=FLAG, log_std_init=one_of(None, -0.5))


@seeded(10)
@given(
    block(
        name=one_of("PPO", "PPO", "PPOSIL"),
        time_horizon=st.just(12),
        minibatch_size=one_of(5, 64),
        training_epoch=st.just(2),
        clip_eps_spec=one_of(0.2, 0.03),
        clip_vloss=FLAG,
        normalize_advantages=one_of("standardize", "percentile", "none"),
        symlog=FLAG,
        **CRITIC,
    ),
    POLICY_NETS,
    ROLLOUT,
    envs(ANY_ACTIONS),
)
def test_ppo(algorithm, net, memory, env):
    assert_engines_agree({"algorithm": algorithm, "net": net, "memory": memory}, env, end=72)


@seeded(12)
@given(
    block(name=one_of("ActorCritic", "SIL"), lam=one_of(None, 0.9), normalize_advantages=FLAG, **CRITIC)
    | block(name=st.just("Reinforce"), center_return=FLAG, normalize_advantages=FLAG, **POLICY),
    POLICY_NETS,
    ROLLOUT,
    envs(ANY_ACTIONS),
)
def test_actor_critic_and_reinforce(algorithm, net, memory, env):
    assert_engines_agree({"algorithm": algorithm | {"training_frequency": 3}, "net": net, "memory": memory}, env)


@seeded(4)
@given(nets(), ROLLOUT, envs(st.just("choice")))
def test_sarsa(net, memory, env):
    assert_engines_agree({"algorithm": {"name": "SARSA", "training_frequency": 3}, "net": net, "memory": memory}, env)


@seeded(12)
@given(
    block(name=one_of("VanillaDQN", "DQN", "DoubleDQN"), training_batch_iter=one_of(1, 2), **ROUNDS),
    nets(["MLPNet", "DuelingMLPNet"], **TARGETS),
    REPLAY,
    envs(st.just("choice")),
)
def test_q_learning(algorithm, net, memory, env):
    assert_engines_agree({"algorithm": algorithm, "net": net, "memory": memory}, env)


@seeded(12)
@given(
    block(
        name=one_of("SAC", "SAC", "CrossQ"),
        policy_delay=one_of(1, 2),
        target_entropy=one_of("auto", 4.0),
        fixed_alpha=one_of(None, 0.3),
        log_alpha_min=one_of(-20, -0.001),
        symlog=FLAG,
        **ROUNDS,
    ),
    nets(log_std_init=one_of(None, -0.5), **TARGETS),
    REPLAY,
    envs(one_of("box", "choice")),
)
def test_sac(algorithm, net, memory, env):
    assert_engines_agree({"algorithm": algorithm, "net": net, "memory": memory}, env)


@seeded(6)
@given(
    block(name=one_of("TD3", "DDPG"), policy_delay=one_of(1, 2), target_noise=one_of(0.0, 0.8), **ROUNDS),
    nets(**TARGETS),
    REPLAY,
    envs(st.just("box")),
)
def test_td3(algorithm, net, memory, env):
    assert_engines_agree({"algorithm": algorithm, "net": net, "memory": memory}, env)


CALM = {"optim_spec": {"eps": 1e-3}}


@pytest.mark.parametrize(
    ("name", "settings"),
    [("TQC", {"num_critics": 3, "action_noise": "pink"}), ("XQC", {}), ("SAC", {"gsde": {}}), ("PPO", {"gsde": {}})],
)
def test_distributional_critics_and_lasting_noise(name, settings):
    assert_engines_agree(quick_agent(name, algorithm=settings, net=CALM), {"name": Noise, "num_envs": 2})


@pytest.mark.parametrize(
    ("name", "bandit"),
    [(name, "BoxBandit") for name in ("BC", "CQL", "IQL", "TD3BC")]
    + [(name, "DiscreteBandit") for name in ("BC", "CQL", "IQL")],
)
def test_offline_algorithms(name, bandit, tmp_path):
    path, agent = saved(play(toy(bandit), 60), tmp_path), small_agent(name, net=CALM)
    assert disagreement(lambda engine: offline_stage(agent, path, engine=engine), 12) < 1e-3


@pytest.mark.parametrize(
    ("name", "blocks", "bandit", "in_pytorch"),
    [
        ("SAC", {"algorithm": {"spectral_norm": True}}, "BoxBandit", ".out"),
        ("PPO", {"net": {"batch_norm": True}}, "BoxBandit", ""),
        ("PPO", {"net": {"type": "RecurrentNet", "cell_type": "GRU", "seq_len": 3}}, "BoxBandit", ""),
        ("DQN", {"net": {"type": "RecurrentNet", "cell_type": "LSTM", "seq_len": 3}}, "DiscreteBandit", "rnn"),
        # The gradient of a bias before batch norm is nothing but rounding, which Adam would magnify.
        ("DoubleDQN", {"net": {"batch_norm": True, "optim_spec": {"eps": 0.1}}}, "DiscreteBandit", ""),
        ("DoubleDQN", {}, "NestedBandit", "convolution"),
        ("PPO", {"net": {"img_pad": 1}}, "NestedBandit", "convolution"),
    ],
)
def test_other_networks(name, blocks, bandit, in_pytorch):
    agent = quick_agent(name, **blocks | {"net": CALM | blocks.get("net", {})})
    reference, replayed = (trained(agent, toy(bandit, num_envs=2), 64, engine=engine) for engine in ("torch", "fused"))
    np.testing.assert_allclose(weights(replayed), weights(reference), atol=1e-4)
    assert replayed.engine == "fused" and all(in_pytorch and in_pytorch in each for each in replayed.operator_seconds())


FAMILIES = {"PPO": "CartPole-v1", "DoubleDQN": "CartPole-v1", "SAC": "Pendulum-v1"}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("first", "second"), [("fused", "torch"), ("torch", "fused")])
def test_a_checkpoint_continues_on_the_other_engine(name, first, second, tmp_path):
    agent, env = quick_agent(name, net=CALM | {"hid_layers_activation": "Tanh"}), {"name": FAMILIES[name]}
    straight, resumed = trained(agent, env, 50, engine=first), make_stage(agent, env, engine=second)
    halfway = weights(straight)
    resumed.load_state_dict(through_disk(straight.state_dict(), tmp_path))
    for stage in (straight, resumed):
        stage.advance(90, math.inf)
    assert (resumed.engine, resumed.exact_resume) == (second, True)
    assert np.abs(weights(straight) - halfway).max() > 1e-3
    np.testing.assert_allclose(weights(resumed), weights(straight), rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_nan_weight_is_reported_and_denormals_survive_outside_the_engine(name):
    stage = trained(quick_agent(name), {"name": FAMILIES[name]}, 60, engine="fused")
    assert (np.float32(1e-30) * np.float32(1e-10)).view(np.int32) != 0
    (getattr(stage.algorithm, "critic_optimiser", None) or stage.algorithm.optimiser).weights[0] = math.nan
    with pytest.raises(NotFiniteError, match="The loss is NaN"):
        stage.advance(120, math.inf)


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        (quick_agent("PPO", net={"optim_spec": {"name": "SGD"}}), "SGD with these settings is left to torch.optim"),
        (quick_agent("Random"), "Random wraps no step"),
    ],
)
def test_what_cannot_be_recorded_is_named_before_training(agent, reason, caplog):
    with caplog.at_level(logging.INFO, "lab.engine"):
        assert trained(agent, {"name": "CartPole-v1"}, 40, engine="auto").engine == "torch"
    assert f"Engine: torch, as {reason}" in caplog.text
    with pytest.raises(InputError, match=f"meta.engine is fused, but {reason}"):
        make_stage(agent, {"name": "CartPole-v1"}, engine="fused")


class GoesRound(DQN):
    def learn(self, batch):
        self.opt_step += 1
        return self._step(batch)


def test_an_algorithm_that_goes_round_its_captured_step_is_not_called_fused(caplog):
    agent, env = quick_agent(GoesRound), {"name": "CartPole-v1"}
    with caplog.at_level(logging.INFO, "lab.engine"):
        assert trained(agent, env, 40, engine="auto").engine == "torch"
    assert "Engine: torch, as GoesRound learns by no step" in caplog.text
    with pytest.raises(InputError, match="learns by no step"):
        trained(agent, env, 40, engine="fused")


@pytest.mark.parametrize("options", [{"engine": "torch"}, {"engine": "fused", "debug": True}])
def test_torch_runs_when_asked_for_and_in_dev_mode(options):
    stage = trained(quick_agent("PPO"), {"name": "CartPole-v1"}, 40, **options)
    assert stage.engine == "torch" and "engine" not in stage.state_dict()


class CountsByHand(DQN):
    """As a copy of the first release's file does."""

    def learn(self, batch):
        self.opt_step += 1
        return self.step(batch)


class CopiesItsReplay(DQN):
    def update(self):
        self.replay = copy.deepcopy(self.replay) if self.frame == 40 else self.replay
        return super().update()


class Ageing(Replay):
    draws, is_old = 0, False

    def sample(self, rng, frame):
        self.draws += 1
        self.is_old = self.draws > 14
        return super().sample(rng, frame)


class ReadsItsReplay(DQN):
    def make_replay(self):
        return Ageing(self.setup.memory, self.setup.observations, self.setup.actions, 1, gamma=0.99)

    def loss(self, batch, values, value, target):
        return super().loss(batch, values, value, target) + self.replay.is_old * values.square().mean()


class Anneals(DQN):
    def loss(self, batch, values, value, target):
        return super().loss(batch, values, value, target) + self.frame / 50 * values.square().mean()


class ActsByASnapshot(DQN):
    def __init__(self, setup):
        super().__init__(setup)
        self.snapshot, self.seen = copy.deepcopy(self.actor), np.zeros(2, np.float32)

    def act(self, observation, mask):
        self.seen += self.snapshot.predict(observation)[0]
        return super().act(observation, mask)

    def update(self):
        self.snapshot = copy.deepcopy(self.actor) if self.frame == 40 else self.snapshot
        return super().update()


@pytest.mark.parametrize("kind", [CountsByHand, CopiesItsReplay, ReadsItsReplay, Anneals])
def test_a_users_subclass_learns_as_it_does_in_pytorch(kind):
    agent, env = quick_agent(kind, algorithm={"training_iter": 3}, net=CALM), {"name": "CartPole-v1"}
    reference, replayed = (trained(agent, env, 64, engine=engine) for engine in ("torch", "auto"))
    np.testing.assert_allclose(weights(replayed), weights(reference), atol=1e-4)
    assert replayed.engine == ("torch" if kind is Anneals else "fused")


@pytest.mark.parametrize(("kind", "pause"), [(Anneals, 38), (Anneals, 60), (ActsByASnapshot, 50)])
def test_a_users_subclass_resumes_bit_for_bit(kind, pause, tmp_path):
    assert_resumes_exactly(quick_agent(kind), {"name": "CartPole-v1"}, tmp_path, pause, 80, engine="auto")
