"""Putting a known replacement in place of an operator, in the exported graph."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch._decomp import get_decompositions

from optrail._base import opnames
from optrail._model.examination import Outcome
from optrail._model.job import Job
from optrail._model.remedy import Remedy, reworded
from optrail._report.coverage import Libraries
from optrail._report.records import Finding
from optrail._report.rewrites import REWRITES
from optrail._torch import schemas

_WRONG = (
    "mismatch",
    "other-size",
    "edge-failed",
    "executorch-failed",
    "execute-failed",
)


def remedies(
    fault: Finding, outcome: Outcome, libraries: Libraries
) -> Iterator[Remedy]:
    called = list(dict.fromkeys(origin.operator for origin in fault.origins))
    overloads = [op for name in called if (op := schemas.overload(name)) is not None]
    fields = libraries.no_kernel_fields(fault.operators[0])

    def stated(rewrite: str, **more: str) -> Finding:
        words = reworded(fault, **fields | more | {"rewrite": rewrite})
        return dataclasses.replace(fault, fix=words.fix)

    known = bool(overloads) and all(opnames.base(name) in REWRITES for name in called)
    if known:
        written: dict[str, None] = {}
        table = {op: _replacement(op, written) for op in overloads}
        if job := _decomposed(outcome, table):
            codes = " or ".join(f"`{code}`" for code in written)
            text = f"With `x` for its tensor, write it as {codes}. "
            yield Remedy(stated(text, otherwise=""), job, _WRONG)
    if (table := dict(get_decompositions(overloads))) and (
        job := _decomposed(outcome, table)
    ):
        names = ", ".join(opnames.python(name) for name in called)
        text = (
            "PyTorch can decompose it. Before `to_edge`, call `exported = exported"
            f".run_decompositions(torch._decomp.get_decompositions([{names}]))`. "
        )
        yield Remedy(stated(text, otherwise=""), job, _WRONG)
    # A replacement that has just failed is not offered in general terms either.
    yield Remedy(stated("") if known else fault)


def _decomposed(outcome: Outcome, table: Mapping[Any, Any]) -> Job | None:
    with contextlib.suppress(Exception):
        entries = {
            name: dataclasses.replace(
                entry,
                model=outcome.lowered.exported[name].run_decompositions(dict(table)),
                changes=(),
                reference=entry.reference or entry,
            )
            for name, entry in outcome.job.entries.items()
        }
        return dataclasses.replace(outcome.job, entries=entries)
    return None


def _replacement(operator: Any, written: dict[str, None]) -> Callable[..., Any]:
    """It runs the very text that the user will read, and notes that in `written`."""
    template = REWRITES[operator._schema.name].code

    def replace(*args: Any, **kwargs: Any) -> Any:
        formal = operator._schema.arguments
        given = {a.name: a.default_value for a in formal} | kwargs
        given |= dict(zip((a.name for a in formal), args, strict=False))
        tensors = {n: v for n, v in given.items() if isinstance(v, torch.Tensor)}
        code = template.format(**given | _derived(operator, given, tensors))
        written[code] = None
        result = eval(code, {"torch": torch, "F": F, "x": args[0], **tensors})
        return tuple(result) if isinstance(result, tuple) else result

    return replace


def _derived(
    operator: Any, given: dict[str, Any], tensors: dict[str, Any]
) -> dict[str, Any]:
    if "kernel_size" not in given:
        return {}
    # A 3D window is a plane's window and then a depth's: (h, w) and (d, 1).
    fields = {}
    for name, neutral in (("kernel_size", 1), ("stride", 1), ("padding", 0)):
        value = given[name] or given["kernel_size" if name == "stride" else name]
        sizes = [value] if isinstance(value, int) else list(value)
        depth, *plane = sizes * (3 // len(sizes))
        fields[name] = ((depth, neutral), tuple(plane))
    x = tensors["self"]
    window, stride, padding = (fields[name][1] for name in fields)
    plane = [
        (size + 2 * p - k) // s + 1
        for size, k, s, p in zip(x.shape[-2:], window, stride, padding, strict=True)
    ]
    return {**fields, "plane": ", ".join(map(str, plane))}
