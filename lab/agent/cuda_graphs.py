"""Replaying a gradient step as one CUDA graph, which saves launching its many small kernels one by one."""

import gc
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lab.agent.records import map_arrays

logger = logging.getLogger(__name__)

_WARM_UP_CALLS = 3
_MOST_GRAPHS = 4


class Captured:
    """Calls `step`, a function of tensors and numbers with no effect outside tensors, through a graph per input shape.

    What it returns is overwritten by the next call.
    """

    def __init__(self, step: Callable[..., Any], device: torch.device, possible: Callable[[], bool]) -> None:
        self._step, self._device, self._possible = step, device, possible
        self._calls: dict[tuple[torch.Size, ...], int] = {}
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Any, Any]] = {}
        self._failed = False

    @property
    def graphs(self) -> int:
        return len(self._graphs)

    def __call__(self, *arguments: Any) -> Any:
        if not self._possible():
            return self._step(*arguments)
        arguments = map_arrays(lambda value: torch.as_tensor(value, device=self._device), arguments)
        shapes: list[torch.Size] = []
        map_arrays(lambda tensor: shapes.append(tensor.shape), arguments)
        key = tuple(shapes)
        with torch.cuda.device(self._device):
            if key not in self._graphs:
                if self._failed or (key not in self._calls and len(self._calls) >= _MOST_GRAPHS):
                    return self._step(*arguments)
                self._calls[key] = self._calls.get(key, 0) + 1
                if self._calls[key] <= _WARM_UP_CALLS or not self._capture(key, arguments):
                    return self._warm_up(arguments)
            graph, inputs, outputs = self._graphs[key]
            map_arrays(Tensor.copy_, inputs, arguments)
            graph.replay()
            return outputs

    def _warm_up(self, arguments: tuple[Any, ...]) -> Any:
        """Take a real step on a side stream, as capturing requires."""
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            outputs = self._step(*arguments)
        torch.cuda.current_stream().wait_stream(stream)
        return outputs

    def _capture(self, key: tuple[torch.Size, ...], arguments: tuple[Any, ...]) -> bool:
        graph, inputs = torch.cuda.CUDAGraph(), map_arrays(Tensor.clone, arguments)
        gc.collect()  # an earlier session's graph, if it were freed during the capture, would spoil it
        # Torch's default stream for captures stays on the first device that the process used. The outer block
        # restores the current stream, which a failed capture does not.
        stream = torch.cuda.Stream()
        try:
            with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream):
                outputs = self._step(*inputs)
        except RuntimeError as error:
            logger.warning("The update cannot be captured as a CUDA graph and runs kernel by kernel: %s", error)
            self._failed = True
            return False
        self._graphs[key] = graph, inputs, outputs
        return True
