"""Dynamic dimensions: which were declared, and what export made of them."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import Dim

from optrail._graph.stages import Origin
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.model import exporting, loop_advice, unrolling
from optrail._inspect.model.hazards import user_inputs
from optrail._torch.job import Entry
from optrail._torch.steps import Tally

ANY_SIZE_ADVICE = (
    "Make that line work at any size: read sizes from `x.shape`, and do not pass them "
    "to `int`, `len` or `range`."
)
#: One axis of one example input: the tensor's `id` and the axis's index.
_InputAxis = tuple[int, int]


def declared_dynamic(entry: Entry) -> set[_InputAxis]:
    """The axes of the example inputs that `dynamic_shapes` declares dynamic."""
    if entry.dynamic_shapes is None or entry.is_exported:
        return set()
    signature = inspect.signature(entry.model.forward)
    inputs = signature.bind(*(entry.args or ()), **entry.kwargs).arguments
    return set(_dynamic_axes(inputs, entry.plain_shapes))


def _dynamic_axes(value: Any, spec: Any) -> Iterator[_InputAxis]:
    """Walk nested inputs beside their part of `dynamic_shapes`, which may not fit."""
    if isinstance(spec, Mapping):
        specs = dict(spec)
    elif isinstance(spec, tuple | list):
        specs = dict(enumerate(spec))
        if isinstance(value, Mapping):  # Named arguments, declared by position.
            value = list(value.values())
    else:
        return
    for key, inner_spec in specs.items():
        if isinstance(value, torch.Tensor):
            is_static = inner_spec in (None, Dim.STATIC) or isinstance(inner_spec, int)
            if not is_static:
                yield id(value), key % value.dim()  # An axis may count from the end.
        elif isinstance(value, Mapping):
            yield from _dynamic_axes(value.get(key), inner_spec)
        elif isinstance(value, tuple | list) and key < len(value):
            yield from _dynamic_axes(value[key], inner_spec)


def unbounded(exported: Any) -> set[Any]:
    """The symbols of the dynamic sizes that have no upper bound.

    ExecuTorch plans these at the example's size, and records that as their bound.
    """
    symbols = set()
    for symbol, bounds in exported.range_constraints.items():
        # Sizes that depend on data are named u0, u1..., and are the kernels' to bound.
        depends_on_data = str(symbol).startswith("u")
        if not depends_on_data and not bounds.upper.is_Integer:
            symbols.add(symbol)
    return symbols


def warnings(entry: Entry, exported: Any) -> Iterator[Finding]:
    """Warn of each dynamic dimension that export fixed, or left without a bound."""
    declared = declared_dynamic(entry)
    without_bound = unbounded(exported)
    for leaf, node in zip(entry.leaves, user_inputs(exported), strict=False):
        exported_shape = getattr(node.meta.get("val"), "shape", ())
        for axis, size in enumerate(exported_shape):
            label = f"Dimension {axis} of `{node.name}`"
            is_fixed = isinstance(size, int) or size.node.expr.is_number
            if is_fixed:
                if (id(leaf), axis) in declared:
                    yield _frozen_length_warning(entry, label, leaf.shape[axis])
            elif size.node.expr in without_bound:
                yield finding("unbounded-length", dimensions=label)


def _frozen_length_warning(entry: Entry, label: str, example_size: int) -> Finding:
    """Say why export fixed a dimension that was declared dynamic."""
    origins: list[Origin] = []
    if example_size <= 1:
        fix = "A size of 0 or 1 becomes a constant, so use 2 or more in the example."
    else:
        origins = exporting.size_restrictions(entry)[:1]
        if any(unrolling.is_recurrent_layer(origin) for origin in origins):
            fix = loop_advice.converters(entry, Tally(layers=example_size))
        else:
            fix = ANY_SIZE_ADVICE
    return finding(
        "frozen-length",
        origins=origins,
        dimensions=label,
        loop=fix,
        also=" If you use `Dim(name, max=...)`, export reports this as an error.",
    )
