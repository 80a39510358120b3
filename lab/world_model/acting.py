"""Acting with a world model. It is in NumPy, so that workers need no torch and a step has little overhead."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lab.agent.actions import Actions, BoxActions, DiscreteActions, describe_actions
from lab.experience.spaces import space_from_json
from lab.runtime.state import State

KERNEL, STRIDE = 4, 2  # of the encoder's convolutions

Weights = dict[str, np.ndarray]


def action_width(actions: Actions) -> int:
    """How many numbers stand for an action, as the controller's output and as the memory's input."""
    return sum(actions.choices) if isinstance(actions, DiscreteActions) else actions.size


def action_features(actions: Actions, taken: np.ndarray) -> np.ndarray:
    """Turn the environment's actions into the memory's input: one-hot choices, or a Box with its bounds at ±1."""
    own = actions.from_env(taken)
    if isinstance(actions, BoxActions):
        return own
    return np.hstack([own[:, [slot]] == np.arange(count) for slot, count in enumerate(actions.choices)], dtype="f4")


class Encoder:
    """From uint8 frames to the means of their latents."""

    def __init__(self, weights: Weights) -> None:
        self._mean_frame = weights["mean_frame"].transpose(1, 2, 0)
        self._convolutions, self._dense = _layers(weights, "convolutions"), _layers(weights, "dense")

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        hidden = frames.reshape(-1, *self._mean_frame.shape) / np.float32(255) - self._mean_frame
        for weight, bias in self._convolutions:
            patches = sliding_window_view(hidden, (KERNEL, KERNEL), axis=(1, 2))[:, ::STRIDE, ::STRIDE]
            outputs = patches.reshape(-1, weight.shape[0]) @ weight + bias
            hidden = np.maximum(outputs, 0).reshape(*patches.shape[:3], -1)
        hidden = hidden.transpose(0, 3, 1, 2).reshape(len(frames), -1)
        for weight, bias in self._dense[:-1]:
            hidden = np.maximum(hidden @ weight + bias, 0)
        weight, bias = self._dense[-1]
        return (hidden @ weight + bias)[:, : len(bias) // 2]


class LSTMCell:
    """The memory's LSTM, a step at a time, for several environments."""

    def __init__(self, weights: Weights) -> None:
        self._weight = np.hstack([weights["lstm.weight_ih_l0"], weights["lstm.weight_hh_l0"]]).T
        self._bias = weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"]
        self.hidden = self._cell = np.zeros((0, len(self._bias) // 4), np.float32)

    def reset(self, starts: np.ndarray) -> None:
        """Clear the state of the environments that are flagged, or of all if their number has changed."""
        if len(starts) != len(self.hidden):
            self.hidden, self._cell = np.zeros((2, len(starts), self.hidden.shape[1]), np.float32)
        self.hidden[starts] = self._cell[starts] = 0

    def step(self, latents: np.ndarray, actions: np.ndarray) -> None:
        gates = (np.hstack([latents, actions, self.hidden]) @ self._weight + self._bias).reshape(len(latents), 4, -1)
        sigmoids = np.tanh(gates / 2) / 2 + 0.5  # in a form that cannot overflow
        input_gate, forget_gate, _, output_gate = sigmoids.swapaxes(0, 1)
        self._cell = forget_gate * self._cell + input_gate * np.tanh(gates[:, 2])
        self.hidden = output_gate * np.tanh(self._cell)


class ControllerActor:
    """The linear controller, on the frame's latent and the memory's state."""

    def __init__(self, model: State) -> None:
        self.actions = describe_actions(space_from_json(model["action_space"]))
        self._encoder = Encoder(model["vision"])
        self._memory = LSTMCell(model["memory"]) if "memory" in model else None
        self._weight, self._bias = model["controller"][:-1], model["controller"][-1]

    def act_batch(self, observation: np.ndarray, mask: np.ndarray | None, starts: np.ndarray) -> np.ndarray:
        latents, action = self.propose(observation, mask, starts)
        self.remember(latents, action)
        return action

    def propose(self, frames: np.ndarray, mask: np.ndarray | None, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the frames' latents, and the actions that the controller would take."""
        features = latents = self._encoder(frames)
        if self._memory:
            self._memory.reset(starts)
            features = np.hstack([latents, self._memory.hidden])
        outputs = features @ self._weight + self._bias
        chosen = self.actions.best(outputs, mask) if isinstance(self.actions, DiscreteActions) else np.tanh(outputs)
        return latents, self.actions.to_env(chosen)

    def remember(self, latents: np.ndarray, taken: np.ndarray) -> None:
        if self._memory:
            self._memory.step(latents, action_features(self.actions, taken))


def _layers(weights: Weights, stack: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return a stack's layers in order, each as an (inputs, outputs) matrix and a bias."""
    numbers = sorted({int(name.split(".")[1]) for name in weights if name.startswith(f"{stack}.")})
    pairs = [(weights[f"{stack}.{number}.weight"], weights[f"{stack}.{number}.bias"]) for number in numbers]
    return [(weight.reshape(len(weight), -1).T, bias) for weight, bias in pairs]
