"""The policy is the networks that were trained, in PyTorch and on the engine."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from lab.agent.actions import describe_actions
from lab.agent.nets.network import weights_of
from lab.experience.spaces import space_to_json
from lab.world_model.config import MemoryConfig, VisionConfig
from lab.world_model.memory import MemoryRNN
from lab.world_model.playing import _policy
from lab.world_model.policy import action_features
from lab.world_model.vision import Vision

CASES = {
    "dense": ((9, 14), [], [8], spaces.Discrete(3, start=2)),
    "convolutional": ((22, 25, 3), [4, 5], [], spaces.Box(np.float32([-1, 0]), np.float32([1, 4]))),
    "deep": ((10, 11, 1), [3], [16] * 6, spaces.MultiDiscrete([2, 3])),
    "narrow": ((8, 3, 3), [], [], spaces.Box(0, 9, (2,), np.int64)),
}
STEPS = 12


class Trained:
    def __init__(self, case, seed):
        self.shape, channels, hid_layers, space = CASES[case]
        self.actions, self.rng = describe_actions(space), np.random.default_rng(seed)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.vision = Vision(VisionConfig(latent_size=4, channels=channels, hid_layers=hid_layers), self.shape)
            self.vision.mean_frame.uniform_()
            self.memory = MemoryRNN(MemoryConfig(hidden_size=6), 4, self.actions.outputs)
        self.model = {
            "observation_space": space_to_json(spaces.Box(0, 255, self.shape, np.uint8)),
            "action_space": space_to_json(space),
            "vision": weights_of(self.vision),
            "memory": weights_of(self.memory),
            "controller": self.rng.standard_normal((4 + 6 + 1, self.actions.outputs), np.float32),
        }

    @torch.no_grad()
    def answer(self, frames, taken, mask):
        """The hidden state and the action at an episode's last frame, from the whole episode at once."""
        latents, hidden = self.vision.encode(self.vision.from_pixels(np.array(frames)))[0], torch.zeros(6)
        if taken:
            inputs = torch.cat([latents[:-1], action_features(self.actions, torch.tensor(np.array(taken)))], 1)
            hidden = self.memory.lstm(inputs)[0][-1]
        outputs = np.array([[*latents[-1], *hidden, 1]]) @ self.model["controller"]
        return hidden, self.actions.to_env(np.tanh(outputs) if mask is None else self.actions.best(outputs, mask))[0]


@pytest.mark.parametrize("replays", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_it_acts_as_the_trained_networks_do_on_the_actions_that_were_taken(case, replays):
    for seed in range(2):  # the second model takes the first one's place in the recording
        trained = Trained(case, seed)
        policy, actions, rng = _policy({"model": trained.model, "replays": replays}), trained.actions, trained.rng
        episodes = [([], []), ([], [])]
        for step in range(STEPS):
            starts, frames = (
                np.array([step == 0, step in (0, 5)]),
                rng.integers(256, size=(2, *trained.shape), dtype="u1"),
            )
            mask = np.arange(actions.outputs) != rng.integers(actions.outputs, size=(2, 1)) if actions.choices else None
            taken = chosen = policy.act_batch(frames, mask, starts)
            if step % 3 == 2:
                policy.overrule(taken := actions.to_env(actions.random(2, mask, rng)))
            for row in range(2):
                seen, done = episodes[row] = ([], []) if starts[row] else episodes[row]
                seen.append(frames[row])
                hidden, action = trained.answer(seen, done, None if mask is None else mask[[row]])
                (state,) = policy.states.values()
                np.testing.assert_allclose(state[row, :6], hidden, atol=1e-5)
                np.testing.assert_allclose(chosen[row], action, atol=1e-4)
                done.append(taken[row])
    if replays:
        assert (policy._captured.history.calls, policy._captured.history.declined) == (2 * STEPS, None)
