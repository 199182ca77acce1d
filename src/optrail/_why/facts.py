"""What PyTorch, ExecuTorch and ONNX know about each operator overload."""

import functools
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from optrail._base import opnames
from optrail._base.errors import InputError
from optrail._kernels import kernel_lists, recorded
from optrail._kernels.kernel_lists import KernelList
from optrail._torch import upstream
from optrail._torch.schemas import functional, out_variant, overload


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
        return None if translated is None else opnames.key(self.name) in translated


def operator_facts(name: str) -> OperatorFacts:
    """The facts of one overload, named as ``aten::add.Tensor``."""
    if overload(name) is None:
        raise InputError(f"no operator {name!r}; optrail.why() takes any spelling")
    return describe(name, kernel_lists.available())


def describe(name: str, lists: Sequence[KernelList]) -> OperatorFacts:
    """Gather an overload's facts from PyTorch and from these kernel lists."""
    operator = overload(name)
    if operator is None:  # Named by a kernel list, but its library is not imported.
        return OperatorFacts(
            name,
            core=False,
            composite=False,
            decomposed=False,
            out_variant=name,
            lists=kernel_lists.providers(name, lists),
        )
    kernel = out_variant(name)
    providers = kernel_lists.providers(kernel or name, lists)
    has_aten_list = any(kernels.name == "aten" for kernels in lists)
    if not has_aten_list and recorded.in_aten_list(kernel or name):
        providers += ("aten (recorded)",)
    key = opnames.key(name)
    return OperatorFacts(
        name,
        core=torch.Tag.core in operator.tags,
        composite=_is_composite(key),
        decomposed=key in _decomposed_by_default(),
        out_variant=kernel,
        lists=providers,
        out_variant_of=functional(name) if kernel == name else None,
    )


def _is_composite(key: str) -> bool:
    if not upstream.has_kernel(key):
        return False
    return upstream.has_kernel_for(key, "CompositeImplicitAutograd")


@functools.cache
def _decomposed_by_default() -> frozenset[str]:
    """The overloads that `run_decompositions()` replaces."""
    return frozenset(
        operator.name() for operator in torch.export.default_decompositions()
    )


@functools.cache
def _onnx_operators() -> frozenset[str] | None:
    """The overloads that the ONNX exporter translates; None without onnxscript."""
    if importlib.util.find_spec("onnxscript") is None:
        return None
    targets = upstream.ONNXRegistry.from_torchlib().functions
    return frozenset(target for target in targets if isinstance(target, str))
