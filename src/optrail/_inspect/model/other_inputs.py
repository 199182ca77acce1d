"""Inputs that try what the example leaves untried: other sizes and other values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from optrail._inspect.model.hazards import user_inputs
from optrail._torch.job import Entry

#: No input is tried with more elements than this, or than twice its example's.
_MOST_ELEMENTS = 2**16
#: Each size is an `int` or a sympy expression.
_SymbolicShape = list[Any]


class _SymbolInExample(NamedTuple):
    #: The symbol's value in the example inputs.
    value: int
    #: The first of the flat inputs whose shape holds the symbol.
    input_index: int


def with_other_values(leaves: list[Any], call_number: int) -> list[Any]:
    """Flat inputs whose values differ for each call, but keep their sign and range.

    With equal inputs, a model that caches its first result would look stateless.
    """

    def varied(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if leaf.is_floating_point():
            return leaf.detach() * (1 - call_number / 16)
        return leaf.roll(call_number) if leaf.dim() > 0 else leaf

    # By identity, so that a tensor given for two inputs stays one tensor.
    copies = {id(leaf): varied(leaf) for leaf in leaves}
    return [copies[id(leaf)] for leaf in leaves]


def resized(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Resize by repeating or cutting rows, so that indices and masks stay valid."""
    if list(tensor.shape) == shape:
        return tensor
    result = tensor.detach()
    for axis, wanted in enumerate(shape):
        present = result.shape[axis]
        if present > 0 and present != wanted:
            result = result.index_select(axis, torch.arange(wanted) % present)
    if tensor.dim() == 4 and not tensor.is_contiguous():
        return result.contiguous(memory_format=torch.channels_last)
    return result.contiguous()


def with_other_sizes(entry: Entry, exported: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yield flat inputs with one dynamic size changed, each after a description."""
    nodes = user_inputs(exported)
    symbolic_shapes = [_symbolic_shape(node, exported) for node in nodes]
    symbols = _symbols_in_example(symbolic_shapes, entry.leaves)
    example_values = {symbol: found.value for symbol, found in symbols.items()}
    for symbol, (example_value, input_index) in symbols.items():
        bounds = exported.range_constraints.get(symbol)
        if bounds is None:
            continue
        elements = entry.leaves[input_index].numel()
        for value in _values_to_try(example_value, bounds, elements):
            values = example_values | {symbol: value}
            shapes = [_evaluated(shape, values) for shape in symbolic_shapes]
            leaves = [
                resized(leaf, shape) if shape else leaf
                for leaf, shape in zip(entry.leaves, shapes, strict=True)
            ]
            yield f"`{nodes[input_index].name}` of shape {shapes[input_index]}", leaves


def _symbolic_shape(node: Node, exported: Any) -> _SymbolicShape:
    """An input's shape as export left it; empty if the input is no tensor."""
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor):
        return []
    return [_as_export_left_it(size, exported) for size in value.shape]


def _as_export_left_it(size: Any, exported: Any) -> Any:
    """A size's expression before lowering, which may wrongly have fixed it since."""
    if isinstance(size, int):
        return size
    original = size.node._expr
    has_ranges = original.free_symbols <= exported.range_constraints.keys()
    return original if has_ranges else size.node.expr


def _symbols_in_example(
    shapes: list[_SymbolicShape], leaves: list[Any]
) -> dict[Any, _SymbolInExample]:
    """Find the value of each size's symbol from the example inputs' real shapes."""
    symbols: dict[Any, _SymbolInExample] = {}
    for input_index, (shape, leaf) in enumerate(zip(shapes, leaves, strict=False)):
        for axis, size in enumerate(shape):
            if isinstance(size, int) or len(size.free_symbols) != 1:
                continue
            (symbol,) = size.free_symbols
            # A size may be derived, as 2*n + 1 is. Solve slope * n + offset for n.
            offset, slope = size.subs(symbol, 0), size.diff(symbol)
            if slope.is_Integer:
                value = int((leaf.shape[axis] - offset) / slope)
                symbols.setdefault(symbol, _SymbolInExample(value, input_index))
    return symbols


def _evaluated(shape: _SymbolicShape, values: dict[Any, int]) -> list[int]:
    """The shape with these values in place of its symbols."""
    return [size if isinstance(size, int) else int(size.subs(values)) for size in shape]


def _values_to_try(example: int, bounds: Any, example_elements: int) -> list[int]:
    """The neighbours of a symbol's example value, and the ends of its range."""
    lowest = max(int(bounds.lower), 1)
    # Without a bound nothing larger fits, and that has a warning of its own.
    highest = int(bounds.upper) if bounds.upper.is_Integer else example
    largest_factor = max(2, _MOST_ELEMENTS // max(example_elements, 1))
    highest = min(highest, example * largest_factor)
    candidates = dict.fromkeys((example - 1, example + 1, highest, lowest))
    return [
        size for size in candidates if lowest <= size <= highest and size != example
    ]
