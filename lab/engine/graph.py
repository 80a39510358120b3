"""A recorded step as one CUDA graph, which saves launching its many small kernels one by one."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from lab.engine.trees import leaves_of


class CaptureError(Exception):
    """CUDA refused to capture the step. Nothing of it has run."""


class Graph:
    """Used as a `Tape` is. It is captured at its first run, by when the step has warmed up in its recordings."""

    differs = None  # there are no kernels to check its guards

    def __init__(self, step: Callable[[], Any], inputs: list[Tensor], device: torch.device) -> None:
        self._step, self._inputs, self._device = step, inputs, device
        self._graph: torch.cuda.CUDAGraph | None = None
        self._outputs: list[Tensor] = []

    def load(self, arguments: Sequence[Any]) -> None:
        for tensor, argument in zip(self._inputs, arguments, strict=False):
            tensor.copy_(torch.as_tensor(argument), non_blocking=True)

    def run(self, as_arrays: bool) -> Iterator[Any]:
        with torch.cuda.device(self._device):
            self._graph = self._graph or self._capture()
            self._graph.replay()
            return iter([output.numpy(force=True) if as_arrays else output.clone() for output in self._outputs])

    def _capture(self) -> torch.cuda.CUDAGraph:
        gc.collect()  # an earlier session's graph, if it were freed during the capture, would spoil it
        # Torch's default stream for captures stays on the first device that the process used. The outer block
        # restores the current stream, which a failed capture does not.
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        try:
            with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream):
                self._outputs = [leaf.detach() for leaf in leaves_of(self._step()) if isinstance(leaf, Tensor)]
        except RuntimeError as error:
            raise CaptureError(str(error)) from error
        return graph


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """Steps that warm up for a capture must stay off the default stream."""
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            yield
        torch.cuda.current_stream().wait_stream(stream)
