"""Encoders turn an observation's features into one vector per sample."""

import torch
from torch import Tensor, nn

from lab.agent.observations import BRIGHTEST
from lab.agent.records import VECTOR, Features


class Pixels(nn.Module):
    """Images stay 8-bit until here, and take the layout in which convolutions are fastest."""

    def __init__(self, scale: bool) -> None:
        super().__init__()
        self.scale = scale

    def extra_repr(self) -> str:
        return f"scale={self.scale}"

    def forward(self, image: Tensor) -> Tensor:
        floats = image.contiguous(memory_format=torch.channels_last).float()
        if not self.scale:
            return floats
        return floats.div_(BRIGHTEST) if image.dtype == torch.uint8 else floats / BRIGHTEST  # never the caller's own


class Joined(nn.Module):
    """Each image through its own layers, joined with the vector."""

    def __init__(self, image_encoders: dict[str, nn.Module]) -> None:
        super().__init__()
        self.eyes = nn.ModuleDict(image_encoders)  # saved weights have this name

    def forward(self, features: Features) -> Tensor:
        parts = [encoder(features[key]) for key, encoder in self.eyes.items()]
        if VECTOR in features:
            parts.append(features[VECTOR])
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class Recurrent(nn.Module):
    """Encodes each of the joined observations, and gives the recurrent layer's state after the newest."""

    def __init__(self, each: nn.Module, cell: nn.RNNBase, length: int) -> None:
        super().__init__()
        self.each, self.cell, self.length = each, cell, length

    def forward(self, features: Features) -> Tensor:
        steps = {
            key: joined.reshape(-1, joined.shape[1] // self.length, *joined.shape[2:])
            for key, joined in features.items()
        }
        encoded = self.each(steps)
        states, _ = self.cell(encoded.reshape(-1, self.length, encoded.shape[1]))
        if not self.cell.bidirectional:
            return states[:, -1]
        width = self.cell.hidden_size
        return torch.cat([states[:, -1, :width], states[:, 0, width:]], 1)


class Custom(nn.Module):
    """A user's module. It gets a float tensor, or a dict of them if the observation has several kinds of part."""

    def __init__(self, module: nn.Module, pixels: dict[str, Pixels]) -> None:
        super().__init__()
        self.module, self.pixels = module, nn.ModuleDict(pixels)

    def forward(self, features: Features) -> Tensor:
        inputs = {key: part if key == VECTOR else self.pixels[key](part).contiguous() for key, part in features.items()}
        return self.module(inputs if len(inputs) > 1 else next(iter(inputs.values()))).flatten(1)
