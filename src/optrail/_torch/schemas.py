"""The dispatcher's operators, and how their overloads relate."""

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
    operator, _, overload_name = rest.partition(".")
    try:
        packet = getattr(getattr(torch.ops, namespace), operator)
        found = getattr(packet, overload_name or "default")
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
    is_a_factory = options.issubset(argument.name for argument in arguments)
    skipped = options if is_a_factory else set()
    return [
        (argument.name, f"{argument.type}={argument.default_value}")
        for argument in arguments
        if not argument.is_out and argument.name not in skipped
    ]


def _overloads_beside(name: str) -> list[tuple[str, Any]]:
    """The name and ``OpOverload`` of every overload of this one's operator."""
    overloads = []
    for schema in upstream.schemas_of(opnames.base(name)):
        sibling = opnames.join(schema.name, schema.overload_name or "default")
        found = overload(sibling)
        if found is not None:
            overloads.append((sibling, found))
    return overloads


def out_variant(name: str) -> str | None:
    """The overload that lowering would call in place of this one, if there is one."""
    operator = overload(name)
    if operator is None:
        return None
    if opnames.is_primitive(name) or _has_out(operator):
        return name
    if operator.is_view:
        return out_variant(opnames.copying(name))
    # The names of out variants follow no rule, so match their schemas.
    for sibling, candidate in _overloads_beside(name):
        if _has_out(candidate) and _signature(candidate) == _signature(operator):
            return sibling
    return None


def functional(name: str) -> str | None:
    """The overload whose out variant this one is, if there is one."""
    for sibling, _ in _overloads_beside(name):
        if sibling != name and out_variant(sibling) == name:
            return sibling
    return None
