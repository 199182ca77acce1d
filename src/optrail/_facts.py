"""What PyTorch, ExecuTorch and ONNX know about each operator overload.

The only module that reads the dispatcher's tables through private APIs.
"""

import functools
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from optrail import _kernels, _names, _recorded
from optrail._errors import InputError
from optrail._kernels import KernelList


@dataclass(frozen=True)
class OperatorFacts:
    """One overload of an operator."""

    #: Such as ``aten::add.Tensor``.
    name: str
    #: Whether it is Core ATen.
    core: bool
    #: Whether PyTorch itself defines it in terms of other operators.
    composite: bool
    #: Whether ``run_decompositions()`` replaces it by default.
    decomposed: bool
    #: The overload that a ``.pte`` would call for it, or None.
    out_variant: str | None
    #: The kernel lists on this machine that have that overload.
    lists: tuple[str, ...]
    #: For an out variant, the functional overload that it stands for.
    out_variant_of: str | None = None

    @property
    def onnx(self) -> bool | None:
        """Whether the ONNX exporter translates it directly; None without onnxscript."""
        translated = _onnx_operators()
        return None if translated is None else _names.key(self.name) in translated


def registered() -> list[str]:
    """Every overload that the dispatcher knows, sorted."""
    names = torch._C._dispatch_get_all_op_names()
    return sorted(name if "." in name else f"{name}.default" for name in names)


def overload(name: str) -> Any:
    """The ``OpOverload`` of a canonical name, or None."""
    namespace, _, rest = name.partition("::")
    operator, _, which = rest.partition(".")
    try:
        found = getattr(
            getattr(getattr(torch.ops, namespace), operator), which or "default"
        )
    except (AttributeError, RuntimeError):
        return None
    return found if hasattr(found, "_schema") else None


def operator_facts(name: str) -> OperatorFacts:
    """The facts of one overload, named as ``aten::add.Tensor``."""
    if overload(name) is None:
        raise InputError(f"no operator {name!r}; optrail.why() takes any spelling")
    return describe(name, _kernels.available())


def describe(name: str, lists: Sequence[KernelList]) -> OperatorFacts:
    operator = overload(name)
    if operator is None:  # Named by a kernel list, but its library is not imported.
        providers = _kernels.providers(name, lists)
        return OperatorFacts(name, False, False, False, name, providers)
    called = out_variant(name)
    providers = _kernels.providers(called or name, lists)
    has_aten_list = any(kernels.name == "aten" for kernels in lists)
    if not has_aten_list and _recorded.in_aten_list(called or name):
        providers += ("aten (recorded)",)
    key = _names.key(name)
    return OperatorFacts(
        name,
        core=torch.Tag.core in operator.tags,
        composite=torch._C._dispatch_has_kernel(key)
        and torch._C._dispatch_has_kernel_for_dispatch_key(
            key, "CompositeImplicitAutograd"
        ),
        decomposed=key in _decomposed(),
        out_variant=called,
        lists=providers,
        out_variant_of=_functional(name) if called == name else None,
    )


def _is_out(argument: Any) -> bool:
    return bool(argument.is_out)


def _signature(operator: Any) -> list[tuple[str, str]]:
    """What a functional overload and its out variant have in common."""
    arguments = operator._schema.arguments
    # An out variant takes these from the tensor that it is given.
    options = {"dtype", "layout", "device", "pin_memory"}
    skipped = options if options <= {argument.name for argument in arguments} else set()
    return [
        (argument.name, f"{argument.type}={argument.default_value}")
        for argument in arguments
        if not _is_out(argument) and argument.name not in skipped
    ]


def _siblings(name: str) -> list[tuple[str, Any]]:
    schemas = torch._C._jit_get_schemas_for_operator(_names.base(name))
    names = (_names.join(s.name, s.overload_name or "default") for s in schemas)
    return [(name, found) for name in names if (found := overload(name)) is not None]


def out_variant(name: str) -> str | None:
    """The overload that lowering would call. Names follow no rule, so match schemas."""
    operator = overload(name)
    if operator is None:
        return None
    if _names.is_primitive(name) or any(map(_is_out, operator._schema.arguments)):
        return name
    if operator.is_view:
        return out_variant(_names.copying(name))
    for sibling, candidate in _siblings(name):
        has_out = any(map(_is_out, candidate._schema.arguments))
        if has_out and _signature(candidate) == _signature(operator):
            return sibling
    return None


def _functional(name: str) -> str | None:
    others = (sibling for sibling, _ in _siblings(name) if sibling != name)
    return next((sibling for sibling in others if out_variant(sibling) == name), None)


@functools.cache
def _decomposed() -> frozenset[str]:
    return frozenset(
        operator.name() for operator in torch.export.default_decompositions()
    )


@functools.cache
def _onnx_operators() -> frozenset[str] | None:
    if importlib.util.find_spec("onnxscript") is None:
        return None
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    targets = ONNXRegistry.from_torchlib().functions
    return frozenset(target for target in targets if isinstance(target, str))
