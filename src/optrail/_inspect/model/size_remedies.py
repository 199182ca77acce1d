"""Fixes to try when export refuses a dynamic dimension."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.export import Dim
from torch.export.dynamic_shapes import refine_dynamic_shapes_from_suggested_fixes

from optrail._display.values import code_list
from optrail._inspect.findings.finding import Finding, reworded
from optrail._inspect.model import dimensions, loops, unrolling
from optrail._inspect.model.examination import Outcome
from optrail._inspect.model.remedy import Remedy, with_inputs
from optrail._recurrent import as_scan
from optrail._torch.job import Entry, Job
from optrail._torch.upstream import pytree

KINDS = ("example-size-one", "length-not-dynamic", "size-condition")
_NO_BETTER = (*KINDS, *unrolling.FROZEN, "other-size", "export-failed", "mismatch")


def remedies(fault: Finding, outcome: Outcome) -> Iterator[Remedy]:
    if not (blocked := outcome.lowered.unexported):
        return
    entry = outcome.job.entries[blocked[0]]

    def job(changed: Entry) -> Job:
        entries = outcome.job.entries | {blocked[0]: changed}
        return replace(outcome.job, entries=entries)

    if fault.kind == "example-size-one":
        label, larger = _at_least_two(entry)
        stated = reworded(fault, dimensions=label)
        yield from (Remedy(stated, job(larger)), Remedy(stated))
    elif fault.kind == "size-condition":
        for text, shapes in _narrowed(fault, entry):
            narrowed = job(replace(entry, dynamic_shapes=shapes))
            yield Remedy(reworded(fault, shapes=text), narrowed, _NO_BETTER)
        text = (
            "Remove that line's condition on the size, as with `torch.where` for a "
            "branch. Or drop the `Dim`, and pad every input to one size."
        )
        yield Remedy(reworded(fault, shapes=text))
    elif any(map(unrolling.is_layer, fault.origins)):
        what = "An unrolled recurrent layer"
        stated = reworded(fault, what=what, loop=loops.SCAN)
        yield Remedy(stated, job(entry.then(as_scan)), _NO_BETTER)
        loop = loops.one_step(entry) or loops.BY_HAND
        yield Remedy(reworded(fault, what=what, loop=loop))
    else:
        loop = f"{dimensions.ANY_SIZE} {loops.one_step(entry)}".strip()
        yield Remedy(reworded(fault, what="One of its lines", loop=loop))


def _at_least_two(entry: Entry) -> tuple[str, Entry]:
    """Words for the dimensions of size 1, and the entry with those at 2."""
    dynamic = dimensions.declared(entry)
    labels: list[str] = []

    def grown(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        ones = [
            i for i, n in enumerate(leaf.shape) if n == 1 and (id(leaf), i) in dynamic
        ]
        labels.extend(
            f"Dimension {i} of the input of shape {[*leaf.shape]}" for i in ones
        )
        shape = [2 if i in ones else n for i, n in enumerate(leaf.shape)]
        return dimensions.resized(leaf, shape)

    larger = with_inputs(entry, grown)
    return labels[0] if labels else "A dimension", larger


def _narrowed(fault: Finding, entry: Entry) -> Iterator[tuple[str, Any]]:
    _, found, lines = fault.message.partition("Suggested fixes:\n")
    suggested = [line.strip() for line in lines.splitlines()]
    if found and not any(line.rpartition(" = ")[2].isdigit() for line in suggested):
        refined = None
        with contextlib.suppress(Exception):
            shapes = copy.copy(entry.plain_shapes)
            refined = refine_dynamic_shapes_from_suggested_fixes(found + lines, shapes)
        if refined is not None:
            yield f"Declare only the sizes that work: {code_list(suggested)}.", refined

    def lenient(spec: Any) -> Any:
        if not isinstance(spec, Dim):
            return spec
        bound = spec.max if isinstance(spec.max, int) else None
        return Dim.DYNAMIC(min=spec.min, max=bound)

    text = (
        "Declare it as `Dim.DYNAMIC(min=..., max=...)`, with the same bounds, which "
        "accepts the condition and leaves it to the caller to keep."
    )
    yield text, pytree.tree_map(lenient, entry.plain_shapes)
