"""Finding an operator's rule.

A rule takes `out`, the view or views that the operator returns, and then the operator's own arguments with views for
tensors. It returns the value of `out` (a view, a number, or a tuple of these) or writes it itself and returns None.
The in-place form of an operator shares its rule.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from torch._ops import OpOverload

from lab.engine.kernels.pointwise import COMPARISONS, POINTWISE
from lab.engine.tape.program import UnsupportedError, View

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register a rule for operators, each named as `sum` for all of its overloads or as `max.dim` for one."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def require(supported: Any) -> None:
    """Leave the operator to PyTorch unless this holds."""
    if not supported:
        raise UnsupportedError


@functools.cache
def rule_for(operator: OpOverload) -> Callable[..., Any]:
    require(operator.namespace in ("aten", "mkldnn") and not any(each.is_out for each in operator._schema.arguments))
    name = operator._opname.removesuffix("_")
    if found := RULES.get(f"{name}.{operator._overloadname}") or RULES.get(name):
        return found
    require(name in POINTWISE)
    return functools.partial(_pointwise, name, [(each.name, each.default_value) for each in operator._schema.arguments])


def _pointwise(name: str, parameters: list[tuple[str, Any]], out: View, /, *arguments: Any, **keywords: Any) -> View:
    operands = [*arguments, *(keywords.get(key, default) for key, default in parameters[len(arguments) :])]
    require(all(isinstance(each, View | int | float) for each in operands))
    return out.program.pointwise(name, *operands, dtype=None if name in COMPARISONS else out.dtype)
