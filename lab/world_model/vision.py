"""The vision: a variational autoencoder of single frames."""

from itertools import pairwise
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from lab.agent.observations import BRIGHTEST, ImageLeaf
from lab.util.errors import InputError
from lab.world_model.config import VisionConfig

KERNEL, STRIDE = 4, 2  # of the encoder's convolutions


class Encoder(nn.Module):
    """The half of the vision that a policy needs. Frames are (N, C, H, W) in [0, 1]."""

    mean_frame: Tensor

    def __init__(self, config: VisionConfig, frame_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.config = config
        height, width, colours = (*frame_shape, 1)[:3]
        self.image = ImageLeaf("frame", (colours, height, width), np.dtype(np.uint8), len(frame_shape) == 3, True)
        self.register_buffer("mean_frame", torch.full(self.image.shape, 0.5))
        channels = [colours, *config.channels]
        features = channels[-1] * prod(_encoded_side(side, len(config.channels)) for side in (height, width))
        if not features:
            raise InputError(
                f"agent.vision.channels: frames of {height} by {width} are too small for "
                f"{len(config.channels)} convolutions; use fewer, or a larger env.image_downsize"
            )
        self.convolutions = _stack([nn.Conv2d(*pair, KERNEL, STRIDE) for pair in pairwise(channels)])
        self.dense = _linears([features, *config.hid_layers, 2 * config.latent_size])

    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log-variance of each frame's latent."""
        hidden = self.convolutions(frames - self.mean_frame)
        hidden = hidden.relu() if self.config.channels else hidden
        mean, log_variance = self.dense(hidden.flatten(1)).chunk(2, dim=1)
        return mean, log_variance


class Vision(Encoder):
    """The encoder and the decoder. Both work on the difference from the data's mean frame."""

    def __init__(self, config: VisionConfig, frame_shape: tuple[int, ...]) -> None:
        super().__init__(config, frame_shape)
        self.register_buffer("feature_moments", torch.eye(config.latent_size + 1))  # see GradientStage.features
        colours, height, width = self.image.shape
        channels, features = [colours, *config.channels], self.get_parameter("dense.0.weight").shape[1]
        self.expand = _linears([config.latent_size, *reversed(config.hid_layers), features])
        kernels = zip(*(_decoder_kernels(side, len(config.channels)) for side in (height, width)), strict=True)
        widths = pairwise([features, *reversed(channels[:-1])])
        self.deconvolutions = _stack(
            [nn.ConvTranspose2d(*pair, kernel, STRIDE) for pair, kernel in zip(widths, kernels, strict=True)]
        )

    def decode(self, latents: Tensor) -> Tensor:
        change = self.deconvolutions(self.expand(latents)[..., None, None])
        return torch.sigmoid(change.reshape(-1, *self.mean_frame.shape) + self.mean_frame.logit(eps=0.02))

    def losses(self, frames: Tensor, noise: Tensor) -> dict[str, Tensor]:
        """`noise` is standard normal, a row for each frame."""
        mean, log_variance = self.encode(frames)
        reconstruction = self.decode(mean + (log_variance / 2).exp() * noise)
        error = (reconstruction - frames).square().sum((1, 2, 3)).mean()
        kl = (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2
        kl_loss = kl.clamp(min=self.config.kl_tolerance * self.config.latent_size).mean()
        return {"loss": error + self.config.kl_weight * kl_loss, "reconstruction_error": error, "kl": kl.mean()}

    def from_pixels(self, frames: np.ndarray | Tensor) -> Tensor:
        """Take a batch of uint8 frames, as environments give them."""
        pixels = frames if isinstance(frames, Tensor) else torch.tensor(frames, device=self.mean_frame.device)
        return self.image.encode(pixels) / BRIGHTEST


def _encoded_side(side: int, layers: int) -> int:
    for _ in range(layers):
        side = max((side - KERNEL) // STRIDE + 1, 0)
    return side


def _decoder_kernels(side: int, layers: int) -> list[int]:
    """Return kernels that grow one pixel to exactly `side`. For 64 in four layers they are the paper's: 5, 5, 6, 6."""
    kernels: list[int] = []
    for remaining in reversed(range(layers)):
        kernels.insert(0, 6 - side % 2 if remaining else side)
        side = (side - kernels[0]) // STRIDE + 1
    return kernels


def _linears(sizes: list[int]) -> nn.Sequential:
    return _stack([nn.Linear(*pair) for pair in pairwise(sizes)])


def _stack(layers: list[nn.Module]) -> nn.Sequential:
    """Put a ReLU between each layer and the next."""
    return nn.Sequential(*[module for layer in layers for module in (nn.ReLU(), layer)][1:])
