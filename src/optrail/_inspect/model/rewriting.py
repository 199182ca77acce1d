"""Putting a replacement in place of an operator, to see whether it works."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from optrail._base import opnames
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import Finding, reworded
from optrail._inspect.findings.rewrites import REWRITES
from optrail._inspect.model.examination import Examination
from optrail._inspect.model.remedy import Remedy, has_exported_program, with_models
from optrail._torch import eager, modes, schemas, upstream
from optrail._torch.capture import call_nodes, operator_name
from optrail._torch.job import Job

#: The kinds of error that another way of writing an operator may cure.
KINDS = (
    "not-core",
    "not-core-no-kernel",
    "no-out-variant",
    "execute-failed",
    "missing-kernel",
    "python-only-kernel",
    "no-c-kernel",
)
#: A replacement that brings any of these is no cure.
_RULED_OUT_BY = (
    *KINDS,
    "mismatch",
    "c-refusal",
    "other-size",
    "edge-dtype",
    "kernel-elsewhere",
    "kernel-dtype",
    "edge-failed",
    "executorch-failed",
)


def remedies(
    fault: Finding, examination: Examination, libraries: Libraries
) -> Iterator[Remedy]:
    """Try optrail's replacement for the operator, then PyTorch's decomposition."""
    # The user's own calls, from which the operator at fault may have been decomposed.
    called = list(dict.fromkeys(origin.operator for origin in fault.origins))
    families = {opnames.base(name) for name in called}
    overloads = [schemas.overload(name) for name in called]
    overloads = [overload for overload in overloads if overload is not None]
    general_fields = libraries.no_kernel_fields(fault.operators[0])

    def with_fix(**fields: str) -> Finding:
        """The fault, with its cause unchanged and its fix worded from these fields."""
        return replace(fault, fix=reworded(fault, **(general_fields | fields)).fix)

    has_replacement = bool(families) and families <= REWRITES.keys()
    if has_replacement:
        replacer = _Replacer(families)
        job = _with_replacements(examination, replacer, overloads)
        if job and replacer.code_run:
            code = " or ".join(f"`{code}`" for code in replacer.code_run)
            text = f"Replace the call with {code}, where `x` is the call's input. "
            yield Remedy(with_fix(rewrite=text, otherwise=""), job, _RULED_OUT_BY)

    decompositions = dict(upstream.get_decompositions(overloads))
    if decompositions and (job := _with_decompositions(examination, decompositions)):
        names = ", ".join(opnames.python(name) for name in called)
        text = (
            "PyTorch can rewrite the operator as simpler ones. Before `to_edge`, call "
            "`exported = exported"
            f".run_decompositions(torch._decomp.get_decompositions([{names}]))`. "
        )
        yield Remedy(with_fix(rewrite=text, otherwise=""), job, _RULED_OUT_BY)

    if has_replacement:
        # It has just failed, so it is not offered in general terms either.
        yield Remedy(with_fix(rewrite=""))
    else:
        yield Remedy(fault)


class _Replacer(modes.Intercepting):
    """Runs the code of `REWRITES` in place of some operators.

    That code is the very text that the user will read in the fix.
    """

    def __init__(self, families: set[str]) -> None:
        super().__init__()
        self.families = families
        #: Each distinct replacement that has run, with its arguments filled in.
        self.code_run: list[str] = []

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        family = f"aten::{getattr(func, '__name__', '')}"
        if family in self.families:
            return self._run_replacement(family, args, kwargs)
        return func(*args, **kwargs)

    def decompose(self, family: str, /, *args: Any, **kwargs: Any) -> Any:
        """Run a replacement as a decomposition, which may not return a named tuple."""
        result = self._run_replacement(family, args, kwargs)
        return tuple(result) if isinstance(result, tuple) else result

    def _run_replacement(self, family: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Fill one call's arguments into the replacement's code, and evaluate it."""
        parameters = schemas.overload(family)._schema.arguments
        defaults = {parameter.name: parameter.default_value for parameter in parameters}
        positional = dict(zip(defaults, args, strict=False))
        arguments = defaults | kwargs | positional
        x = args[0] if args else kwargs["input"]
        fields = dict(arguments)
        if "mask" in arguments:
            shape = torch.broadcast_shapes(x.shape, arguments["mask"].shape)
            fields["broadcast"] = "x.shape" if shape == x.shape else list(shape)
        if "kernel_size" in arguments:
            fields |= _pool_fields(x, arguments)
        code = REWRITES[family].code.format(**fields)
        if code not in self.code_run:
            self.code_run.append(code)
        return eval(code, arguments | {"torch": torch, "F": F, "x": x})

    def install_in(self, model: nn.Module) -> nn.Module:
        """Make the replacements apply whenever the model is called."""

        def enter(*_: Any) -> None:
            self.__enter__()

        def leave(*_: Any) -> None:
            self.__exit__(None, None, None)

        model.register_forward_pre_hook(enter)
        model.register_forward_hook(leave, always_call=True)
        return model


def _pool_fields(x: torch.Tensor, arguments: dict[str, Any]) -> dict[str, Any]:
    """Split a 3D pool's arguments between two 2D pools: of each plane, and in depth."""
    kernel = _for_three_axes(arguments["kernel_size"])
    stride = _for_three_axes(arguments["stride"] or arguments["kernel_size"])
    padding = _for_three_axes(arguments["padding"] or 0)
    pooled_plane = [
        (size + 2 * pad - window) // hop + 1
        for size, window, hop, pad in zip(
            x.shape[-2:], kernel[1:], stride[1:], padding[1:], strict=True
        )
    ]
    return {
        "plane_window": f"{kernel[1:]}, {stride[1:]}, {padding[1:]}",
        "depth_window": f"({kernel[0]}, 1), ({stride[0]}, 1), ({padding[0]}, 0)",
        "pooled_plane": ", ".join(map(str, pooled_plane)),
    }


def _for_three_axes(value: Any) -> tuple[int, ...]:
    """A pool's argument for depth, height and width. One number stands for all."""
    sizes = (value,) if isinstance(value, int) else tuple(value)
    return sizes * 3 if len(sizes) == 1 else sizes


def _with_replacements(
    examination: Examination, replacer: _Replacer, overloads: list[Any]
) -> Job | None:
    """The job with the replacements applied; None if it then fails in eager."""
    if has_exported_program(examination.job):
        decompositions = {
            overload: functools.partial(replacer.decompose, overload._schema.name)
            for overload in overloads
        }
        return _with_decompositions(examination, decompositions)
    # A graph keeps assertions about the old operator's result, so a model is better.
    job = with_models(examination.job, replacer.install_in, same_results=True)
    with contextlib.suppress(Exception):
        for entry in job.entries.values():
            with eager.stand_in_for(entry) as model:
                eager.outputs_of(model, entry, entry.leaves)
        return job
    return None


def _with_decompositions(
    examination: Examination, decompositions: Mapping[Any, Any]
) -> Job | None:
    """The job with its graphs decomposed; None if that fails or it could not run."""
    entries = {}
    for method, entry in examination.job.entries.items():
        try:
            exported = examination.lowered.as_written[method]
            decomposed = exported.run_decompositions(dict(decompositions))
        except Exception:
            return None
        # Many decompositions end in `prims` operators, which have no kernels.
        operators = [operator_name(node.target) for node in call_nodes(decomposed)]
        if any(name.startswith("prims::") for name in operators):
            return None
        entries[method] = replace(
            entry, model=decomposed, changes=(), reference=entry.reference or entry
        )
    return replace(examination.job, entries=entries)
