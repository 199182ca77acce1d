"""Putting a replacement in place of an operator, to see whether it works."""

import contextlib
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
from optrail._inspect.model.examination import Outcome
from optrail._inspect.model.remedy import Remedy, with_models
from optrail._torch import eager, modes, schemas, upstream
from optrail._torch.capture import call_nodes, operator_name
from optrail._torch.job import Job

#: The kinds of error that another way of writing an operator may cure.
KINDS = (
    *("not-core", "not-core-no-kernel", "no-out-variant", "execute-failed"),
    *("missing-kernel", "python-only-kernel", "no-c-kernel"),
)
_WRONG = (
    *KINDS,
    *("mismatch", "other-size", "edge-dtype", "kernel-elsewhere", "kernel-dtype"),
    *("edge-failed", "executorch-failed"),
)


def remedies(
    fault: Finding, outcome: Outcome, libraries: Libraries
) -> Iterator[Remedy]:
    called = list(dict.fromkeys(origin.operator for origin in fault.origins))
    overloads = [op for name in called if (op := schemas.overload(name)) is not None]
    fields = libraries.no_kernel_fields(fault.operators[0])

    def stated(rewrite: str, **more: str) -> Finding:
        words = reworded(fault, **fields | more | {"rewrite": rewrite})
        return replace(fault, fix=words.fix)

    known = bool(called) and all(opnames.base(name) in REWRITES for name in called)
    if known:
        replacing = _Replacing({opnames.base(name) for name in called})
        if (job := _replaced(outcome, replacing, overloads)) and replacing.written:
            codes = " or ".join(f"`{code}`" for code in replacing.written)
            text = f"With `x` for its tensor, write it as {codes}. "
            yield Remedy(stated(text, otherwise=""), job, _WRONG)
    table = dict(upstream.get_decompositions(overloads))
    if table and (job := _decomposed(outcome, table)):
        names = ", ".join(opnames.python(name) for name in called)
        text = (
            "PyTorch can decompose it. Before `to_edge`, call `exported = exported"
            f".run_decompositions(torch._decomp.get_decompositions([{names}]))`. "
        )
        yield Remedy(stated(text, otherwise=""), job, _WRONG)
    # A replacement that has just failed is not offered in general terms either.
    yield Remedy(stated("") if known else fault)


class _Replacing(modes.Intercepting):
    """It runs the very text that the user will read, and notes that in `written`."""

    def __init__(self, families: set[str]) -> None:
        super().__init__()
        self.families = families
        self.written: dict[str, None] = {}

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        family = f"aten::{getattr(func, '__name__', '')}"
        if family in self.families:
            return self.rewritten(family, args, kwargs)
        return func(*args, **kwargs)

    def rewritten(self, family: str, args: Any, kwargs: dict[str, Any]) -> Any:
        formal = schemas.overload(family)._schema.arguments
        given = {a.name: a.default_value for a in formal} | kwargs
        given |= dict(zip((a.name for a in formal), args, strict=False))
        x = args[0] if args else kwargs["input"]
        if "mask" in given:
            shape = torch.broadcast_shapes(x.shape, given["mask"].shape)
            given["broadcast"] = "x.shape" if shape == x.shape else [*shape]
        code = REWRITES[family].code.format(**given | _windows(x, given))
        self.written[code] = None
        return eval(code, given | {"torch": torch, "F": F, "x": x})

    def installed_in(self, model: nn.Module) -> nn.Module:
        def enter(*_: Any) -> None:
            self.__enter__()

        model.register_forward_pre_hook(enter)
        model.register_forward_hook(
            lambda *_: self.__exit__(None, None, None), always_call=True
        )
        return model


def _windows(x: torch.Tensor, given: dict[str, Any]) -> dict[str, Any]:
    """A 3D pool's arguments as those of two 2D pools: (depth, 1) and the plane."""
    if "kernel_size" not in given:
        return {}
    pairs = {}
    for name, neutral in (("kernel_size", 1), ("stride", 1), ("padding", 0)):
        value = given[name] or (given["kernel_size"] if name == "stride" else 0)
        sizes = [value] if isinstance(value, int) else list(value)
        depth, *plane = sizes * (3 // len(sizes))
        pairs[name] = ((depth, neutral), tuple(plane))
    sides = zip(x.shape[-2:], *(pair[1] for pair in pairs.values()), strict=True)
    plane = [(size + 2 * pad - window) // hop + 1 for size, window, hop, pad in sides]
    return {**pairs, "plane": ", ".join(map(str, plane))}


def _replaced(outcome: Outcome, mode: _Replacing, overloads: list[Any]) -> Job | None:
    if any(entry.is_exported for entry in outcome.job.entries.values()):

        def decomposition(family: str) -> Any:
            def decompose(*args: Any, **kwargs: Any) -> Any:
                result = mode.rewritten(family, args, kwargs)
                return tuple(result) if isinstance(result, tuple) else result

            return decompose

        table = {op: decomposition(op._schema.name) for op in overloads}
        return _decomposed(outcome, table)
    # A graph keeps assertions about the old operator's result, so a model is better.
    job = with_models(outcome.job, mode.installed_in, same_results=True)
    with contextlib.suppress(Exception):
        for entry in job.entries.values():
            with eager.borrowed(entry) as model:
                eager.outputs_of(model, entry, entry.leaves)
        return job
    return None


def _decomposed(outcome: Outcome, table: Mapping[Any, Any]) -> Job | None:
    with contextlib.suppress(Exception):
        entries = {
            name: replace(
                entry,
                model=outcome.lowered.exported[name].run_decompositions(dict(table)),
                changes=(),
                reference=entry.reference or entry,
            )
            for name, entry in outcome.job.entries.items()
        }
        # Many decompositions end in `prims` operators, which nothing runs.
        nodes = (node for e in entries.values() for node in call_nodes(e.model))
        if not any(operator_name(n.target).startswith("prims::") for n in nodes):
            return replace(outcome.job, entries=entries)
    return None
