"""Fixes to try when export refuses a dynamic dimension."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.export import Dim
from torch.export.dynamic_shapes import refine_dynamic_shapes_from_suggested_fixes

from optrail._display.values import code_list
from optrail._inspect.findings.finding import Finding, reworded
from optrail._inspect.model import dimensions, loop_advice, other_inputs, unrolling
from optrail._inspect.model.examination import Examination
from optrail._inspect.model.remedy import Remedy, with_inputs
from optrail._recurrent import as_scan
from optrail._torch.job import Entry, Job
from optrail._torch.upstream import pytree

#: The kinds of error that this module has fixes for.
KINDS = ("example-size-one", "length-not-dynamic", "size-condition")
#: A fix that brings any of these is no cure.
_RULED_OUT_BY = (
    *KINDS,
    *unrolling.FROZEN_KINDS,
    "other-size",
    "export-failed",
    "mismatch",
)
_SUGGESTED_FIXES = "Suggested fixes:\n"
_DECLARE_AS_DYNAMIC = (
    "Declare the dimension as `Dim.DYNAMIC(min=..., max=...)`, with the same bounds. "
    "Export then accepts the condition, and the caller must pass only sizes that meet "
    "it."
)
_REMOVE_THE_CONDITION = (
    "Remove that line's condition on the size, for example by replacing a branch with "
    "`torch.where`. Or remove the `Dim` from `dynamic_shapes`, and pad every input to "
    "one size."
)


def remedies(fault: Finding, examination: Examination) -> Iterator[Remedy]:
    """Yield the fixes for the first method that export refused."""
    if not examination.lowered.unexported:
        return
    method = examination.lowered.unexported[0]
    entry = examination.job.entries[method]

    def job_with(changed: Entry) -> Job:
        entries = examination.job.entries | {method: changed}
        return replace(examination.job, entries=entries)

    if fault.kind == "example-size-one":
        label, larger = _with_sizes_of_two(entry)
        advice = reworded(fault, dimensions=label)
        yield Remedy(advice, job_with(larger))
        yield Remedy(advice)
    elif fault.kind == "size-condition":
        for text, shapes in _other_declarations(fault, entry):
            job = job_with(replace(entry, dynamic_shapes=shapes))
            yield Remedy(reworded(fault, shapes=text), job, _RULED_OUT_BY)
        yield Remedy(reworded(fault, shapes=_REMOVE_THE_CONDITION))
    elif any(unrolling.is_recurrent_layer(origin) for origin in fault.origins):
        what = "An unrolled recurrent layer"
        advice = reworded(fault, what=what, loop=loop_advice.SCAN)
        yield Remedy(advice, job_with(entry.then(as_scan)), _RULED_OUT_BY)
        text = loop_advice.one_step(entry) or loop_advice.BY_HAND
        yield Remedy(reworded(fault, what=what, loop=text))
    else:
        text = f"{dimensions.ANY_SIZE_ADVICE} {loop_advice.one_step(entry)}".strip()
        yield Remedy(reworded(fault, what="A line of the model", loop=text))


def _with_sizes_of_two(entry: Entry) -> tuple[str, Entry]:
    """Grow each dynamic dimension of size 1 to 2.

    Return words for the first such dimension, and the changed entry.
    """
    declared = dimensions.declared_dynamic(entry)
    labels: list[str] = []

    def grown(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        example_shape = list(leaf.shape)
        shape = list(leaf.shape)
        for axis, size in enumerate(example_shape):
            if size == 1 and (id(leaf), axis) in declared:
                labels.append(f"Dimension {axis} of the input of shape {example_shape}")
                shape[axis] = 2
        return other_inputs.resized(leaf, shape)

    larger = with_inputs(entry, grown)
    label = labels[0] if labels else "A dimension"
    return label, larger


def _other_declarations(fault: Finding, entry: Entry) -> Iterator[tuple[str, Any]]:
    """Yield the advice and the `dynamic_shapes` of each way to accept a condition."""
    if suggested := _as_torch_suggests(fault, entry):
        yield suggested
    yield _DECLARE_AS_DYNAMIC, pytree.tree_map(_as_dim_dynamic, entry.plain_shapes)


def _as_torch_suggests(fault: Finding, entry: Entry) -> tuple[str, Any] | None:
    """Narrow the ranges as export's message suggests, if they then stay dynamic."""
    if _SUGGESTED_FIXES not in fault.message:
        return None
    suggestions = fault.message.partition(_SUGGESTED_FIXES)[2]
    lines = [line.strip() for line in suggestions.splitlines()]
    # A line such as `batch = 4` gives up the dynamic size.
    if any(line.rpartition(" = ")[2].isdigit() for line in lines):
        return None
    try:
        shapes = refine_dynamic_shapes_from_suggested_fixes(
            _SUGGESTED_FIXES + suggestions, copy.copy(entry.plain_shapes)
        )
    except Exception:
        return None
    if shapes is None:
        return None
    return f"Declare only the sizes that work: {code_list(lines)}.", shapes


def _as_dim_dynamic(spec: Any) -> Any:
    """A named `Dim` as a `Dim.DYNAMIC` with its bounds; anything else unchanged."""
    if not isinstance(spec, Dim):
        return spec
    upper_bound = spec.max if isinstance(spec.max, int) else None
    return Dim.DYNAMIC(min=spec.min, max=upper_bound)
