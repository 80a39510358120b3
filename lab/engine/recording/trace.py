"""Recording the ATen operators of a step: its forward pass, autograd's backward pass and the optimiser alike."""

import functools
import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.nn.functional import one_hot
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lab.engine.recording.hazards import PASS_IT, STAY_IN_TENSORS, Hazard, users_line
from lab.engine.recording.watch import Watch
from lab.engine.trees import leaves_of, map_leaves

aten = torch.ops.aten

_HOST_READS = {Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr, Tensor.__repr__}
_FROM_DATA = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
_BACKWARD = {torch.autograd.backward, Tensor.backward}
_TO_PYTHON = "takes a tensor's value into Python"


@dataclass(slots=True)
class Location:
    """Where a tensor lies. Storages are numbered as they appear."""

    storage: int
    origin: int | bytes | None  # the address of a storage that outlasts the step, or the content of a constant
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class Operation(NamedTuple):
    """One call, with locations for its tensors."""

    operator: OpOverload
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: Any
    written: list[Location]
    with_gradients: bool


@dataclass
class Trace:
    operations: list[Operation] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # of each storage, in bytes
    lasting: dict[int, torch.UntypedStorage] = field(default_factory=dict)  # those that are not temporaries
    live: list[tuple[Callable[[], Any], Any]] = field(default_factory=list)  # each function, and what it gave
    result: Any = None
    learns: bool = False  # whether it has a backward pass

    @property
    def outputs(self) -> list[Location]:
        return [leaf for leaf in leaves_of(self.result) if isinstance(leaf, Location)]

    @property
    def convolution_work(self) -> int:
        """Multiply-adds in the forward passes of convolutions."""
        calls = (each for each in self.operations if each.operator is aten.convolution.default)
        return sum(math.prod((*each.results.shape, *each.arguments[1].shape[1:])) for each in calls)


class Recorder(TorchDispatchMode):
    """Runs a step for real and notes its operators. A hazard does not stop it, so its result is always PyTorch's."""

    def __init__(
        self, device: torch.device, drawn: list[Any], expected: Trace | None = None, watch: Watch | None = None
    ) -> None:
        super().__init__()
        self._drawn, self._watch = drawn, watch  # the answers to live calls that were made before the step
        self.trace, self.device, self.expected = Trace(), device, expected
        self.hazard: Hazard | None = None
        self.drifted = self.changed_arguments = False
        self._inputs: set[int] = set()  # the storages of the step's arguments
        self._storages: dict[int, tuple[int, Any, torch.UntypedStorage]] = {}  # kept alive, so no id is used twice
        self._undo: list[Callable[[], Any]] = [functools.partial(torch.set_rng_state, torch.get_rng_state())]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares the import of torch's compiler

    def run_recorded(self, step: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        self._inputs = {
            self._locate(leaf).storage for leaf in leaves_of((arguments, keywords)) if torch.is_tensor(leaf)
        }
        with self._watch or nullcontext(), _PythonCalls(self), self:
            result = step(*arguments, **keywords)
        self.trace.result, returned = map_leaves(self._locate, result), leaves_of(result)
        if not self.trace.learns and any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in returned):
            self.note("returns a tensor that awaits a backward pass", "Take the optimiser's step inside it too")
        if not all(leaf is None or isinstance(leaf, Tensor | int | float | str) for leaf in returned):
            self.note("returns an object", "Return tensors, in tuples, lists or dicts")
        old, new = self.expected, self.trace
        if old and (old.result != new.result or len(old.operations) != len(new.operations)):
            self._note_drift()
        return result

    def live(self, function: Callable[[], Any]) -> Any:
        if len(self.trace.live) == len(self._drawn):
            self._drawn.append(self._watch.unobserved(function) if self._watch else function())
        value = self._drawn[len(self.trace.live)]
        self.trace.live.append(
            (function, value := np.array(value, order="C") if isinstance(value, np.ndarray) else value)
        )
        return value

    def undo(self) -> None:
        with torch.no_grad():
            for restore in reversed(self._undo):
                restore()

    def note(self, cause: str, cure: str) -> None:
        self.hazard = self.hazard or Hazard(cause, users_line(), cure)

    def _note_drift(self) -> None:
        self.drifted |= self.hazard is None
        self.note("differs from one call to the next, by something that it takes from Python", PASS_IT)

    def __torch_dispatch__(self, operator: OpOverload, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords, traits = keywords or {}, _traits(operator)
        if operator is aten.lift_fresh.default:
            self._add_constant(arguments[0])
        if traits.is_view:
            return operator(*arguments, **keywords)
        before = map_leaves(self._locate, arguments), keywords and map_leaves(self._locate, keywords)
        written = [self._keep(each) for each in traits.written(arguments, keywords) if each is not None]
        if (generator := keywords.get("generator")) is not None:
            self._undo.append(functools.partial(generator.set_state, generator.get_state()))
        results = operator(*arguments, **keywords)
        if traits.reads_to_host:
            self.note(_TO_PYTHON, STAY_IN_TENSORS)
        elif traits.shape_may_vary and _shape_varies(operator, arguments):
            self.note("makes a tensor whose shape depends on values", STAY_IN_TENSORS)
        locations = map_leaves(functools.partial(self._locate, temporary=True), results)
        self._add(Operation(operator, *before, locations, written, torch.is_grad_enabled()))
        return results

    def _add(self, operation: Operation) -> None:
        count = len(self.trace.operations)
        if self.expected and self.expected.operations[count : count + 1] != [operation]:
            self._note_drift()
        self.trace.operations.append(operation)

    def _locate(self, value: Any, temporary: bool = False, origin: bytes | None = None) -> Any:
        if not isinstance(value, Tensor):
            return math.nan if type(value) is float and value != value else value  # one NaN, which compares as itself
        if value.is_complex() or value.dtype == torch.bfloat16:  # a lazy conjugate is not in the tensor's memory
            self.note(f"uses {value.dtype}", "Keep to real numbers of 32 bits")
        storage = value.untyped_storage()
        if (known := self._storages.get(storage._cdata)) is None:
            if value.device != self.device:
                self.note(f"uses a tensor on {value.device}", "Keep all of its tensors on one device")
            known = len(self.trace.sizes), None if temporary else origin or storage.data_ptr(), storage
            self._storages[storage._cdata] = known
            self.trace.sizes.append(storage.nbytes())
            if not temporary:
                self.trace.lasting[known[0]] = storage
        elif storage.nbytes() != self.trace.sizes[known[0]]:
            self.note("resizes a tensor", STAY_IN_TENSORS)
        return Location(known[0], known[1], value.storage_offset(), tuple(value.shape), value.stride(), value.dtype)  # type: ignore[arg-type]

    def _keep(self, tensor: Tensor) -> Location:
        """Remember what a lasting tensor holds before it is overwritten."""
        location = self._locate(tensor)
        if location.storage in self._inputs:
            self.changed_arguments = True
            self.note("changes an argument in place", "Make a new tensor, as `x = x * 2` does and `x *= 2` does not")
        if location.storage in self.trace.lasting:
            self._undo.append(functools.partial(tensor.detach().copy_, tensor.detach().clone()))
        return location

    def _add_constant(self, tensor: Tensor) -> None:
        """A tensor made from Python's numbers is filled afresh in each replay, as the step may go on to change it."""
        address = tensor.untyped_storage().data_ptr()
        for index, (_, value) in enumerate(self.trace.live):
            if isinstance(value, np.ndarray) and value.ctypes.data == address:
                self._locate(tensor, origin=b"live %d" % index)
        if tensor.untyped_storage()._cdata not in self._storages:
            with torch._C.DisableTorchFunction():
                content = tensor.detach().clone()
                source = self._locate(content, origin=b"=" + content.numpy(force=True).tobytes())
            location = self._locate(tensor, temporary=True)
            self._add(Operation(aten.copy_.default, (location, source), {}, location, [location], False))


class _PythonCalls(TorchFunctionMode):
    """Sees the calls that reach no operator."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        self._recorder.trace.learns |= function in _BACKWARD or function is torch.autograd.grad
        if function in _HOST_READS or (function in _FROM_DATA and _lists_tensors(arguments[-1:])):
            self._recorder.note(_TO_PYTHON, STAY_IN_TENSORS)
        elif function in _BACKWARD and any(each.grad is None for each in _parameters_behind(leaves_of(arguments[0]))):
            self._recorder.note("gives a parameter a new `grad`", "Take the step with an `Optimiser`'s `descend`")
        elif (
            function is Tensor.__bool__ and sys._getframe(1).f_globals["__name__"] == "torch.distributions.distribution"
        ):
            torch._assert_async(arguments[0], "a distribution was given a value outside its domain")
            return True
        return (_one_hot if function is one_hot else function)(*arguments, **keywords)


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Torch's own takes the indices into Python, only to check them."""
    if num_classes < 1:
        return one_hot(tensor, num_classes)
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter_(-1, tensor[..., None], 1)


def _lists_tensors(data: tuple[Any, ...]) -> bool:
    return any(isinstance(each, list | tuple) and any(map(torch.is_tensor, leaves_of(each))) for each in data)


def _parameters_behind(losses: list[Tensor]) -> list[Tensor]:
    nodes, waiting = set(), [loss.grad_fn for loss in losses]
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [child for child, _ in node.next_functions]
    return [node.variable for node in nodes if hasattr(node, "variable")]


class _Traits(NamedTuple):
    is_view: bool
    reads_to_host: bool
    shape_may_vary: bool
    written_arguments: list[tuple[int, str]]

    def written(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Tensor | None]:
        given = [arguments[at] if at < len(arguments) else keywords.get(name) for at, name in self.written_arguments]
        return given and leaves_of(given)


@functools.cache
def _traits(operator: OpOverload) -> _Traits:
    schema, name = operator._schema, operator._opname
    changes_view = torch.Tag.inplace_view in operator.tags and not name.startswith(("resize", "set"))
    written = [
        (at, each.name)
        for at, each in enumerate(schema.arguments)
        if each.is_write or (name.endswith("batch_norm") and each.name.startswith("running"))  # which its schema omits
    ]
    return _Traits(
        is_view=operator.is_view
        or changes_view
        or name.startswith(("_unsafe_view", "unsafe_split", "_record_function")),
        reads_to_host=any("Tensor" not in str(each.type) for each in schema.returns) and operator.namespace == "aten",
        shape_may_vary=torch.Tag.dynamic_output_shape in operator.tags or name.startswith(("resize", "set")),
        written_arguments=written,
    )


def _shape_varies(operator: OpOverload, arguments: tuple[Any, ...]) -> bool:
    if operator is aten.index.Tensor:
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in arguments[1])
    return True
