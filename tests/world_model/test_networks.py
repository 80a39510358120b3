import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions

from lab.agent.actions import describe_actions
from lab.agent.nets.config import NetConfig
from lab.agent.nets.optimiser import Optimiser
from lab.experience import Episode
from lab.util.errors import InputError
from lab.world_model.config import MemoryConfig, VisionConfig
from lab.world_model.memory import MemoryRNN, Mixture
from lab.world_model.policy import action_features
from lab.world_model.shards import STEPS_PER_DRAW, Stream, sequences
from lab.world_model.vision import Vision


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def test_the_mixtures_log_likelihood_matches_torch_distributions():
    mixture = Mixture(*(3 * torch.randn(3, 7, 6, 4, 5, dtype=torch.float64)))
    latents = 10 * torch.randn(7, 6, 4, dtype=torch.float64)
    reference = distributions.MixtureSameFamily(
        distributions.Categorical(logits=mixture.logits), distributions.Normal(mixture.means, mixture.log_stds.exp())
    )
    torch.testing.assert_close(mixture.log_likelihood(latents), reference.log_prob(latents))


@pytest.mark.parametrize(("temperature", "share", "std"), [(1.0, 0.2, 0.1), (0.5, 1 / 17, 0.1 * 0.5**0.5)])
def test_samples_follow_the_weights_and_the_temperature(temperature, share, std):
    fields = torch.tensor([[0.8, 0.2], [1.0, np.e**5], [0.1, 0.1]]).log()
    drawn = Mixture(*fields[:, None].expand(3, 20_000, 2)).sample(temperature, np.random.default_rng(0))
    assert (drawn > 2.5).float().mean() == pytest.approx(share, abs=0.01)
    assert drawn[drawn < 2.5].std() == pytest.approx(std, rel=0.03)


def two_branches(count):
    """From 0 the sequence goes to +1 or -1 by chance, back to 0, and then to where it went before."""
    branch = torch.randint(2, (count, 1, 1)) * 2.0 - 1
    return branch * torch.tensor([0.0, 1, 0, 1])[:, None] + 0.05 * torch.randn(count, 4, 1)


def fitted(mixtures):
    memory = MemoryRNN(MemoryConfig(hidden_size=16, mixtures=mixtures, predict_change=False), 1, 1)
    optimiser = Optimiser(memory.parameters(), NetConfig(type="memory", optim_spec={"lr": 0.02}, clip_grad_val=1.0))
    for _ in range(300):
        optimiser.descend(memory.loss(two_branches(64), torch.zeros(64, 3, 1), torch.ones(64, 3)))
    latents = two_branches(1000)
    with torch.no_grad():
        mixture, _ = memory(latents[:, :-1], torch.zeros(1000, 3, 1))
    return latents, mixture.log_likelihood(latents[:, 1:])[:, 0].mean(), mixture.sample(1.0, np.random.default_rng(0))


def test_the_memory_learns_two_branches_that_one_gaussian_cannot():
    latents, at_the_fork, dreamt = fitted(mixtures=4)
    _, single_at_the_fork, single_dreamt = fitted(mixtures=1)
    best_of_one_gaussian = -np.log(2 * np.pi * np.e) / 2
    assert single_at_the_fork == pytest.approx(best_of_one_gaussian, abs=0.1)
    assert at_the_fork > best_of_one_gaussian + 1.5
    assert 0.35 < (dreamt[:, 0] > 0).float().mean() < 0.65
    assert (dreamt[:, 0].abs() < 0.5).float().mean() < 0.05 < 0.3 < (single_dreamt[:, 0].abs() < 0.5).float().mean()
    assert (dreamt[:, 2].sign() == latents[:, 1].sign()).float().mean() > 0.98  # it remembers the branch


def test_padding_does_not_count_in_the_memorys_loss():
    memory = MemoryRNN(MemoryConfig(hidden_size=4), 2, 1)
    latents, actions = torch.randn(1, 6, 2), torch.randn(1, 5, 1)
    padded = memory.loss(latents, actions, torch.tensor([[1.0, 1, 1, 0, 0]]))
    torch.testing.assert_close(padded, memory.loss(latents[:, :4], actions[:, :3], torch.ones(1, 3)))


def test_sequences_keep_each_action_with_the_latent_that_it_was_taken_on():
    def counting(steps):
        means = np.arange(1.0, steps + 2)[:, None]
        return Episode(np.stack([means, np.full_like(means, -60)], 1), means[:-1])

    statistics, actions, real = sequences([counting(2), *[counting(9)] * 60], 4, np.random.default_rng(0))
    latents = statistics[:, :, 0]
    assert real[:2].tolist() == [[True, True, False, False], [True] * 4]
    np.testing.assert_allclose(latents[:, :-1][real], actions[real])
    np.testing.assert_allclose(latents[:, 1:][real], actions[real] + 1)
    assert set(actions[1:, 0, 0].tolist()) == {1, 2, 3, 4, 5, 6}


def test_the_default_vision_is_the_papers():
    vision = Vision(VisionConfig(), (64, 64, 3))
    assert sum(parameter.numel() for parameter in vision.parameters()) == 4_348_547


def test_the_visions_kl_is_torchs_and_has_no_gradient_below_the_tolerance():
    frames, noise = torch.rand(5, 1, 6, 6), torch.randn(5, 3)
    vision = Vision(VisionConfig(latent_size=3, channels=[], kl_tolerance=50), (6, 6))
    mean, log_variance = vision.encode(frames)
    kl = distributions.kl_divergence(distributions.Normal(mean, (log_variance / 2).exp()), distributions.Normal(0, 1))
    losses = vision.losses(frames, noise)
    torch.testing.assert_close(losses["kl"], kl.sum(1).mean())
    weight = vision.dense[0].weight
    whole, error = (
        torch.autograd.grad(losses[key], weight, retain_graph=True) for key in ("loss", "reconstruction_error")
    )
    torch.testing.assert_close(whole, error)


@pytest.mark.parametrize(
    ("shape", "channels", "hidden"), [((25, 60), [], [8]), ((32, 45, 3), [4, 5, 6], []), ((10, 11, 1), [3, 3], [7, 6])]
)
def test_frames_come_back_whole(shape, channels, hidden):
    vision = Vision(VisionConfig(latent_size=4, channels=channels, hid_layers=hidden), shape).requires_grad_(False)
    frames = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    mean, _ = vision.encode(vision.from_pixels(frames))
    assert vision.decode(mean).shape == vision.from_pixels(frames).shape


def test_frames_too_small_for_the_convolutions_are_refused():
    with pytest.raises(InputError, match="32 by 32 are too small for 4 convolutions"):
        Vision(VisionConfig(), (32, 32))


def test_actions_reach_the_memory_one_hot_or_scaled():
    choices = describe_actions(spaces.MultiDiscrete([2, 3], start=[0, 5]))
    assert action_features(choices, torch.tensor([[1, 5]])).tolist() == [[0, 1, 1, 0, 0]]
    box = describe_actions(spaces.Box(np.float32([0, 0, 2]), np.float32([4, 4, 2])))
    assert action_features(box, torch.tensor([[0.0, 3, 2]])).tolist() == [[-1, 0.5, 0]]


def test_a_stream_holds_few_files_reaches_all_and_needs_no_history():
    def stream():
        return Stream(range(10), lambda file: [Episode(np.full(1000, file, np.uint8), np.zeros(999))], 0.0025, seed=0)

    def files_at(source, step):
        return [int(episode.observations[0]) for episode in source.choose(step, 50, np.random.default_rng(step))]

    running = stream()
    drawn = [files_at(running, draw * STEPS_PER_DRAW) for draw in range(20)]
    assert {len(set(files)) for files in drawn} == {3}
    assert set().union(*drawn) == set(range(10))
    assert files_at(stream(), 13 * STEPS_PER_DRAW) == drawn[13]
