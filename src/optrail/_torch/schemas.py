"""The dispatcher's operators, and how their overloads relate."""

from functools import reduce
from typing import Any

import torch

from optrail._base import opnames
from optrail._torch import upstream


def registered() -> list[str]:
    """Every overload that the dispatcher knows, sorted."""
    names = upstream.all_operator_names()
    return sorted(name if "." in name else f"{name}.default" for name in names)


def overload(name: str) -> Any:
    """The ``OpOverload`` of a canonical name, or None."""
    namespace, _, rest = name.partition("::")
    operator, _, which = rest.partition(".")
    try:
        found = reduce(getattr, (namespace, operator, which or "default"), torch.ops)
    except (AttributeError, RuntimeError):
        return None
    return found if hasattr(found, "_schema") else None


def _has_out(operator: Any) -> bool:
    return any(argument.is_out for argument in operator._schema.arguments)


def _signature(operator: Any) -> list[tuple[str, str]]:
    """What a functional overload and its out variant have in common."""
    arguments = operator._schema.arguments
    # An out variant takes these from the tensor that it is given.
    options = {"dtype", "layout", "device", "pin_memory"}
    skipped = options if options <= {argument.name for argument in arguments} else set()
    return [
        (argument.name, f"{argument.type}={argument.default_value}")
        for argument in arguments
        if not argument.is_out and argument.name not in skipped
    ]


def _siblings(name: str) -> list[tuple[str, Any]]:
    schemas = upstream.schemas_of(opnames.base(name))
    names = (opnames.join(s.name, s.overload_name or "default") for s in schemas)
    return [(name, found) for name in names if (found := overload(name)) is not None]


def out_variant(name: str) -> str | None:
    """The overload that lowering would call. Names follow no rule, so match schemas."""
    operator = overload(name)
    if operator is None:
        return None
    if opnames.is_primitive(name) or _has_out(operator):
        return name
    if operator.is_view:
        return out_variant(opnames.copying(name))
    for sibling, candidate in _siblings(name):
        if _has_out(candidate) and _signature(candidate) == _signature(operator):
            return sibling
    return None


def functional(name: str) -> str | None:
    others = (sibling for sibling, _ in _siblings(name) if sibling != name)
    return next((sibling for sibling in others if out_variant(sibling) == name), None)
