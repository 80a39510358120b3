"""Distributions, spaces, exploration, schedules and layers, against worked numbers."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from lab.agent.actions import describe_actions
from lab.agent.algorithms.exploration import ExplorationConfig, explore
from lab.agent.config import AgentConfig
from lab.agent.distributions import Categorical, Gaussian
from lab.agent.memory.replay import Batch
from lab.agent.nets.augmentation import shift_images
from lab.agent.nets.network import Dueling
from lab.agent.nets.normalisation import BatchRenorm
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.wide import WideLinear
from lab.agent.observations import Observations
from lab.agent.schedules import LearningRateSchedule, Schedule
from tests.agent.helpers import make_stage, quick_agent, toy

CPU = torch.device("cpu")
FOUR = describe_actions(spaces.Discrete(4))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("sample", "expected"), [(0.5, -0.80371), (20.0, -162.305)])
def test_a_squashed_log_probability_stays_finite(sample, expected):
    outputs = torch.zeros(1, 2, requires_grad=True)
    _, log_prob = Gaussian(1, None, CPU).squash(outputs, torch.tensor([[sample]]))
    log_prob.backward()
    assert log_prob.item() == pytest.approx(expected, rel=1e-5)
    assert outputs.grad.isfinite().all()


def test_actions_are_scaled_to_their_bounds_and_back():
    actions = describe_actions(spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf])))
    assert actions.to_env(np.array([[math.tanh(0.5), 7], [3, -7]])) == pytest.approx(
        np.array([[7.3106, 7], [10, -7]]), abs=1e-4
    )
    assert actions.from_env(np.array([[7.5, 7]])).tolist() == [[0.5, 7]]


def test_a_gaussian_matches_torchs():
    outputs, action = torch.tensor([[0.3, -1.0, 0.2, -0.7]]), torch.tensor([[1.0, 0.5]])
    reference = torch.distributions.Normal(outputs[:, :2], outputs[:, 2:].exp())
    expected = reference.log_prob(action).sum(1), reference.entropy().sum(1)
    torch.testing.assert_close(Gaussian(2, None, CPU).judge(outputs, action, None), expected)


def test_actions_and_observations_honour_start(rng):
    single, double = spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 11], start=[0, 25])
    emitted = [
        (actions := describe_actions(space)).to_env(actions.random(500, None, rng)) for space in (single, double)
    ]
    assert set(emitted[0]) == {-1, 0, 1}
    assert set(emitted[1][:, 1]) == set(range(25, 36))
    assert Observations(single).encode(np.array([-1]))["vector"].tolist() == [[1, 0, 0]]
    assert np.flatnonzero(Observations(double).encode(np.array([[1, 26]]))["vector"]).tolist() == [1, 3]


def test_a_mask_shapes_probabilities_entropy_and_samples(rng):
    mask = np.array([[True, False, True, False]] * 4000)
    log_prob, entropy = Categorical(FOUR).judge(torch.zeros(4, 4), torch.arange(4)[:, None], torch.tensor(mask[:4]))
    assert log_prob.exp().tolist() == pytest.approx([0.5, 0, 0.5, 0])
    assert entropy.tolist() == pytest.approx([0.6931] * 4, abs=1e-4)
    drawn = Categorical(FOUR).sample(np.zeros((4000, 4)), mask, rng)
    assert np.bincount(drawn.ravel(), minlength=4) / 4000 == pytest.approx([0.5, 0, 0.5, 0], abs=0.03)


@pytest.mark.parametrize(("name", "expected"), [("VanillaDQN", 5), ("DQN", 2), ("DoubleDQN", 1)])
def test_bootstrapping_picks_among_the_allowed_actions(name, expected):
    algorithm = make_stage(quick_agent(name), toy("MaskedBandit")).algorithm
    networks = [(algorithm.actor, [5.0, 9, 3, 9])] + (
        [(algorithm.target.network, [1.0, 9, 2, 9])] if name != "VanillaDQN" else []
    )
    for network, values in networks:
        network.head.weight.data.zero_()
        network.head.bias.data.copy_(torch.tensor(values))
    batch = Batch(*[None] * 5, {"vector": torch.zeros(1, 2)}, torch.tensor([[True, False, True, False]]), None)
    assert algorithm.next_value(batch).item() == expected


@pytest.mark.parametrize(
    ("policy", "amount", "expected"),
    [
        ("epsilon_greedy", 0.4, [0.1, 0.1, 0.1, 0.7]),
        ("boltzmann", 2.0, [0.1, 0.2, 0.3, 0.4]),
        ("random", 0.0, [0.25] * 4),
    ],
)
def test_each_environment_explores_on_its_own(policy, amount, expected, rng):
    values = np.tile(2 * np.log([1, 2, 3, 4]), (10_000, 1))
    chosen = explore(values, None, FOUR, ExplorationConfig(action_policy=policy, explore_var_spec=amount), 0, rng)
    assert np.bincount(chosen.ravel()) / 10_000 == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("linear_decay", [1, 0.55, 0.1]),
        ("rate_decay", [1, 0.9**10, 0.1]),
        ("periodic_decay", [1, 0.55, 0.1]),
        ("no_decay", [0.1] * 3),
    ],
)
def test_schedules(name, expected):
    schedule = Schedule(name=name, start_val=1, end_val=0.1, start_step=100, end_step=1100)
    assert [schedule.at(frame) for frame in (0, 600, 5000)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"name": "LinearToZero", "frame": 1000}, [1, 0.5, 0]),
        ({"name": "LinearToMin", "frame": 1000, "min_factor": 0.1}, [1, 0.55, 0.1]),
        ({"name": "StepLR", "step_size": 500, "gamma": 0.5}, [1, 0.5, 0.0625]),
        ({"name": "MultiStepLR", "milestones": [500, 600], "gamma": 0.5}, [1, 0.5, 0.25]),
    ],
)
def test_learning_rate_schedules_count_frames(settings, expected):
    assert [LearningRateSchedule(**settings).factor(frame) for frame in (0, 500, 2000)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "arguments"), [("Adam", {"weight_decay": 0.1}), ("AdamW", {}), ("RMSprop", {"alpha": 0.9})]
)
def test_flat_steps_equal_torchs(name, arguments):
    net = {"optim_spec": {"name": name, "lr": 0.1, **arguments}, "clip_grad_val": 0.5}
    ours, theirs = ([torch.nn.Parameter(torch.arange(3.0) + shift) for shift in (1, -5)] for _ in range(2))
    flat = Optimiser(ours, AgentConfig.model_validate({"algorithm": {"name": "DQN"}, "net": net}).actor)
    reference = getattr(torch.optim, name)(theirs, lr=0.1, **arguments)
    for _ in range(5):
        flat.descend(torch.cat(ours).pow(4).sum())
        reference.zero_grad()
        torch.cat(theirs).pow(4).sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs, 0.5)
        reference.step()
    assert flat.flat
    torch.testing.assert_close(ours, theirs)


def test_lookahead_pulls_the_weights_back():
    net = {"optim_spec": {"name": "Lookahead", "optimizer": "SGD", "lr": 1, "k": 2}, "clip_grad_val": None}
    weight = torch.nn.Parameter(torch.zeros(1))
    optimiser = Optimiser([weight], AgentConfig.model_validate({"algorithm": {"name": "DQN"}, "net": net}).actor)
    path = []
    for _ in range(4):
        optimiser.descend(-weight.sum())
        path.append(weight.item())
    assert path == [1, 1, 2, 2]


def test_dueling_centres_the_advantages():
    assert Dueling()(torch.tensor([[1.0, 3.0, 10.0]])).tolist() == [[9, 11]]


def test_batch_renormalisation_moves_from_the_batchs_statistics_to_the_running_ones():
    batch = torch.tensor([[1.0], [3.0]])
    layer = BatchRenorm(1, momentum=0.0, warmup_steps=1)
    assert layer(batch).ravel().tolist() == pytest.approx([-1, 1], abs=1e-4)
    assert layer(batch).ravel().tolist() == pytest.approx([1, 3], abs=1e-4)


def test_random_shifts_move_a_stack_together_and_repeat_the_edge(rng):
    images = torch.arange(25, dtype=torch.uint8).view(1, 1, 5, 5).repeat(200, 2, 1, 1)
    padded = np.pad(images[0, 0].numpy(), 1, mode="edge")
    crops = {padded[row : row + 5, column : column + 5].tobytes() for row in range(3) for column in range(3)}
    shifted = shift_images({"image0": images}, 1, rng)["image0"]
    assert shifted[:, 0].equal(shifted[:, 1])
    assert {image.numpy().tobytes() for image in shifted[:, 0]} == crops


@pytest.mark.parametrize("rows", [1, 96])
def test_a_wide_layer_has_a_plain_ones_outputs_and_gradients_of_both_orders(rows):
    torch.manual_seed(0)
    wide, plain = WideLinear(300, 256), torch.nn.Linear(300, 256)
    plain.load_state_dict(wide.state_dict())
    inputs = torch.randn(rows, 300, requires_grad=True)

    def derivatives(layer):
        outputs = layer(inputs).tanh()
        first = torch.autograd.grad(outputs.sum(), [inputs, *layer.parameters()], create_graph=True)
        return outputs, *first, *torch.autograd.grad(first[0].square().sum(), list(layer.parameters()))

    torch.testing.assert_close(derivatives(wide), derivatives(plain), rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(torch.func.grad(lambda rows: wide(rows).sum())(inputs)[0], plain.weight.sum(0))
