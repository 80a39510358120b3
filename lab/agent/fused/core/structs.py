"""Records that Python fills in and compiled code reads.

Numba checks and unpacks every argument on every call, which for a network's dozens of arrays costs more than the
arithmetic. A `Struct` is unpacked once, when a field is set, and crosses into compiled code as a single pointer.
"""

import inspect
import typing
from typing import Annotated, Any, ClassVar, dataclass_transform

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

Floats = Annotated[NDArray[np.float32], types.float32[::1]]
Matrix = Annotated[NDArray[np.float32], types.float32[:, ::1]]
StridedMatrix = Annotated[NDArray[np.float32], types.float32[:, :]]  # for arguments, not fields
Doubles = Annotated[NDArray[np.float64], types.float64[::1]]
DoubleMatrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Integers = Annotated[NDArray[np.int64], types.int64[::1]]
IntegerMatrix = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
FlagMatrix = Annotated[NDArray[np.bool_], types.boolean[:, ::1]]

_WORD = ir.IntType(64)
_WORDS_PER_FIELD = 3  # enough for the largest: a matrix's address, rows and columns


@dataclass_transform(kw_only_default=True)
class Struct:
    """Declared like a dataclass, with fields that are numbers, the arrays above, structs, or lists of structs.

    Arrays are shared, never copied. Compiled code may write into them, but only Python can set a field.
    """

    layout: ClassVar[dict[str, tuple[int, types.Type]]]  # each field's offset in words, and its type

    def __init_subclass__(cls) -> None:
        hints = enumerate(inspect.get_annotations(cls).items())
        cls.layout = {name: (index * _WORDS_PER_FIELD, numba_type(hint)) for index, (name, hint) in hints}

    def __init__(self, **values: Any) -> None:
        fields = self.layout
        if values.keys() != fields.keys():
            raise TypeError(f"{type(self).__name__} takes exactly the fields {', '.join(fields)}")
        words = np.zeros(len(fields) * _WORDS_PER_FIELD, np.int64)
        vars(self).update(_words=words, _reals=words.view(np.float64), _address=words.ctypes.data, _tables={})
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        offset, kind = self.layout[name]
        own = vars(self)
        own[name] = value  # which also keeps alive whatever the words point to
        if isinstance(kind, types.Float):
            own["_reals"][offset] = value
        elif isinstance(kind, StructType):
            own["_words"][offset] = value._address
        elif isinstance(kind, types.Array):
            if isinstance(kind.dtype, StructType):
                value = own["_tables"][name] = np.array([item._address for item in value], np.int64)
            elif (value.dtype, value.ndim, value.flags.c_contiguous) != (kind.dtype.name, kind.ndim, True):
                raise TypeError(f"{type(self).__name__}.{name} must be {kind}, not {value.dtype} {value.shape}")
            own["_words"][offset : offset + 1 + kind.ndim] = value.ctypes.data, *value.shape
        else:
            own["_words"][offset] = value


class StructType(types.Type):
    """Numba's name for a pointer to a struct."""

    def __init__(self, declaration: type[Struct]) -> None:
        self.declaration = declaration
        super().__init__(f"{declaration.__module__}.{declaration.__qualname__}")


def numba_type(annotation: Any) -> types.Type:
    """Return the Numba type that a field's or an argument's annotation stands for."""
    if typing.get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    if typing.get_origin(annotation) is list:
        return types.Array(numba_type(typing.get_args(annotation)[0]), 1, "C")
    if issubclass(annotation, Struct):
        return StructType(annotation)
    return {bool: types.boolean, int: types.int64, float: types.float64}[annotation]


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@unbox(StructType)
def _unbox(kind: StructType, struct: ir.Value, call: Any) -> NativeValue:
    address = call.pyapi.object_getattr_string(struct, "_address")
    pointer = call.builder.bitcast(call.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    call.pyapi.decref(address)
    return NativeValue(pointer, is_error=call.pyapi.c_api_error())


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> types.Type | None:  # type: ignore[override]
        fields = struct.declaration.layout
        return fields[name][1] if name in fields else None


@lower_getattr_generic(StructType)
def _read_field(context: Any, builder: ir.IRBuilder, struct: StructType, words: ir.Value, name: str) -> ir.Value:
    offset, kind = struct.declaration.layout[name]

    def read(index: int, as_type: ir.Type) -> ir.Value:
        value = builder.load(builder.bitcast(builder.gep(words, [_WORD(offset + index)]), as_type.as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets LLVM lift it out of loops
        return value

    if isinstance(kind, types.Boolean):
        return cgutils.is_not_null(builder, read(0, _WORD))
    if not isinstance(kind, types.Array):
        return read(0, context.get_value_type(kind))
    item = context.get_data_type(kind.dtype)
    size = _WORD(context.get_abi_sizeof(item))
    shape = [read(1 + axis, _WORD) for axis in range(kind.ndim)]
    strides = [*(builder.mul(length, size) for length in shape[1:]), size]
    array = context.make_array(kind)(context, builder)
    populate_array(array, data=read(0, item.as_pointer()), shape=shape, strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()
