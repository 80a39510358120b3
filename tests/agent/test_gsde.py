import math

import numpy as np
import pytest
import torch

from lab.agent import PPO
from lab.agent.config import AgentConfig
from lab.agent.policy.trained import Policy
from lab.util.errors import InputError
from tests.agent.helpers import assert_export_matches, assert_resumes_exactly, make_stage, quick_agent, trained

PENDULUM = {"name": "Pendulum-v1", "num_envs": 2}
RECURRENT = {"recurrent": {"size": 8}}
SEEN = {"vector": np.array([[0.6, 0.8, -1.0]] * 2, np.float32)}


def agent(name, sample_freq=8, **net):
    return quick_agent(name, algorithm={"gsde": {"sample_freq": sample_freq}}, net=net)


def test_the_variance_is_that_of_the_weights_times_the_squared_features():
    linear = {"algorithm": {"name": "PPO", "gsde": {}}, "net": {"hid_layers": []}}  # its features are the observation
    algorithm = make_stage(linear, PENDULUM).algorithm
    algorithm.distribution.log_std.data[:, 0] = torch.tensor([1.0, 0.5, 2.0]).log()
    mean, log_std = algorithm.distribution.split(algorithm.actor(algorithm.tensors(SEEN)))
    variance = 0.36 * 1 + 0.64 * 0.25 + 1 * 4
    assert (2 * log_std).exp().flatten().tolist() == pytest.approx([variance] * 2)

    action = algorithm.act(SEEN, None).action
    weights = algorithm.distribution.noise[:, :, 0] * [1.0, 0.5, 2.0]
    assert (action - mean.detach().numpy())[:, 0] == pytest.approx(weights @ [0.6, 0.8, -1.0], rel=1e-5)


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_each_environments_noise_is_held_between_redraws(name):
    algorithm = trained(agent(name, sample_freq=3), PENDULUM, 36).algorithm
    actions = []
    for algorithm.frame in range(36, 54, 2):
        actions.append(algorithm.act(SEEN, None).action[:, 0])
    held = np.reshape(actions, (3, 3, 2))
    assert (held == held[:, :1]).all() and len(np.unique(held)) == 6


def test_without_a_frequency_the_noise_is_held_for_a_rollout():
    stage, draws = make_stage(agent("PPO", sample_freq=None), PENDULUM), []
    for frame in (2, 32, 34, 64):
        stage.advance(frame, math.inf)
        draws.append(stage.algorithm.distribution.noise.tobytes())
    assert draws[0] == draws[1] != draws[2] == draws[3]


class Compared(PPO):
    def take_samples(self):
        samples = super().take_samples()
        tensors = self.tensors(samples)
        self.gap = (
            self.judge(tensors.observation, tensors.action, None).log_prob - self.old_log_prob(tensors)
        ).detach()
        mean, log_std = self.distribution.split(tensors.outputs)
        self.unit_noise = (tensors.action - mean) / log_std.exp()
        return samples


@pytest.mark.parametrize("net", [{}, {"shared": True}, RECURRENT, {"log_std_init": 3}], ids=str)
def test_an_update_reproduces_the_rollouts_log_probabilities(net):
    algorithm = trained(agent(Compared, sample_freq=1, **net), PENDULUM | {"num_envs": 16}, 512).algorithm
    assert algorithm.gap.abs().max() < 1e-4
    assert algorithm.unit_noise.std().item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("name", "reaches"), [("PPO", False), ("SAC", True)])
def test_only_sac_trains_the_features_for_the_variance(name, reaches):
    algorithm = make_stage(agent(name), PENDULUM).algorithm
    log_std = algorithm.distribution.split(algorithm.actor(algorithm.tensors(SEEN)))[1]
    layer, own = torch.autograd.grad(log_std.sum(), [algorithm.actor.body[0].weight, algorithm.distribution.log_std])
    assert own.any() and layer.any() == reaches


@pytest.mark.parametrize(
    ("name", "net"), [("PPO", {}), ("PPO", RECURRENT), ("ActorCritic", {}), ("SAC", {}), ("XQC", {})], ids=str
)
def test_a_recorded_run_resumes_exactly(name, net, tmp_path):
    stage = assert_resumes_exactly(agent(name, **net), PENDULUM, tmp_path, pause=42, end=72, engine="fused")
    assert stage.exact_resume and stage.algorithm.distribution.log_std.std() > 0


def test_a_saved_recurrent_policy_samples_around_the_mean_that_its_state_gives():
    stage = trained(agent("PPO", log_std_init=-9, actor_init_std=1, init_fn="normal_", **RECURRENT), PENDULUM, 2)
    greedy, sampling = (Policy.from_state(stage.policy_state()) for _ in range(2))
    means = [greedy.act(SEEN["vector"][0])[0] for _ in range(4)]
    samples = [sampling.act(SEEN["vector"][0], stochastic=True)[0] for _ in range(4)]
    assert samples != means and samples == pytest.approx(means, abs=0.01) and np.ptp(means) > 0.1


def test_a_saved_policy_samples_with_the_learnt_variance_and_exports_its_mean(tmp_path):
    stage = trained(agent("PPO", log_std_init=-3, shared=True), PENDULUM, 64)
    algorithm, policy = stage.algorithm, Policy.from_state(stage.policy_state(), trust=True)
    mean, log_std = (each[0].item() for each in algorithm.distribution.split(algorithm.actor(algorithm.tensors(SEEN))))
    policy.seed(0)
    samples = policy.act(SEEN["vector"][:1].repeat(2000, 0), stochastic=True) / 2  # the bounds are ±2
    assert policy.act(SEEN["vector"][0]) / 2 == pytest.approx(mean, abs=1e-6)
    assert samples.std() == pytest.approx(math.exp(log_std), rel=0.06)
    assert_export_matches(policy, list(SEEN["vector"]), tmp_path)


def test_it_is_refused_where_it_cannot_apply():
    with pytest.raises(InputError, match=r"gsde needs Box actions, but the environment's are Discrete\(2\)"):
        make_stage(agent("SAC"), {"name": "CartPole-v1"})
    with pytest.raises(ValueError, match="set one of them to null"):
        AgentConfig.model_validate({"algorithm": {"name": "SAC", "gsde": {}, "action_noise": {"name": "pink"}}})
    for name in ("TD3", "CQL", "Reinforce"):
        with pytest.raises(ValueError, match="gsde"):
            AgentConfig.model_validate({"algorithm": {"name": name, "gsde": {}}})
