"""Dynamic dimensions: which were declared, what became of them, and other sizes."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import Dim

from optrail._graph.stages import Origin
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.model import exporting, loops, unrolling
from optrail._inspect.model.hazards import user_inputs
from optrail._torch.job import Entry
from optrail._torch.steps import Tally

#: No input is tried with more elements than this, or than twice its example's.
MOST_ELEMENTS = 2**16
ANY_SIZE = (
    "Make that line take any size: read sizes from `x.shape`, and do not pass one to "
    "`int`, `len` or `range`."
)


def declared(entry: Entry) -> set[tuple[int, int]]:
    """The tensor identity and index of each dimension that was declared dynamic."""
    if entry.dynamic_shapes is None or entry.is_exported:
        return set()
    signature = inspect.signature(entry.model.forward)
    inputs = signature.bind(*entry.args or (), **entry.kwargs).arguments

    def walk(value: Any, spec: Any) -> Iterator[tuple[int, int]]:
        items: Any = ()
        if isinstance(spec, Mapping):
            items = spec.items()
        elif isinstance(spec, tuple | list):
            items = enumerate(spec)
            value = list(value.values()) if isinstance(value, Mapping) else value
        for key, inner in items:
            if not isinstance(value, torch.Tensor):
                if isinstance(value, Mapping):
                    yield from walk(value.get(key), inner)
                elif isinstance(value, tuple | list) and key < len(value):
                    yield from walk(value[key], inner)
            elif inner not in (None, Dim.STATIC) and not isinstance(inner, int):
                yield id(value), key % value.dim()

    return set(walk(inputs, entry.plain_shapes))


def unbounded(exported: Any) -> set[Any]:
    """ExecuTorch plans these at the example's size, and records that as their bound."""
    # Sizes that depend on data are named u0, u1..., and are the kernels' to bound.
    sizes = (it for it in exported.range_constraints.items() if str(it[0])[0] != "u")
    return {size for size, bounds in sizes if not bounds.upper.is_Integer}


def warnings(entry: Entry, exported: Any) -> Iterator[Finding]:
    dynamic, open_ended = declared(entry), unbounded(exported)
    for leaf, node in zip(entry.leaves, user_inputs(exported), strict=False):
        for index, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            label = f"Dimension {index} of `{node.name}`"
            if isinstance(size, int) or size.node.expr.is_number:
                if (id(leaf), index) in dynamic:
                    yield _frozen(entry, label, leaf.shape[index])
            elif size.node.expr in open_ended:
                yield finding("unbounded-length", dimensions=label)


def _frozen(entry: Entry, label: str, size: int) -> Finding:
    origins: list[Origin] = []
    loop = "Export fixes every size of 0 or 1, so make it 2 or more in the example."
    if size > 1:
        origins, loop = exporting.restrictions(entry)[:1], ANY_SIZE
        if any(map(unrolling.is_layer, origins)):
            loop = loops.advice(entry, Tally(layers=size))
    also = " A `Dim(name, max=...)` fails in such a case, and says why."
    return finding("frozen-length", (), origins, dimensions=label, loop=loop, also=also)


def resized(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Its rows are repeated or cut, so that indices and masks stay valid."""
    if list(tensor.shape) == shape:
        return tensor
    result = tensor.detach()
    for axis, size in enumerate(shape):
        if size != result.shape[axis] > 0:
            result = result.index_select(axis, torch.arange(size) % result.shape[axis])
    if tensor.dim() == 4 and not tensor.is_contiguous():
        return result.contiguous(memory_format=torch.channels_last)
    return result.contiguous()


def other_sizes(entry: Entry, exported: Any) -> Iterator[tuple[str, list[Any]]]:
    """Flat inputs with one dynamic size changed, each after words that describe it."""
    nodes = user_inputs(exported)
    shapes = [
        [_symbolic(size, exported) for size in value.shape]
        if isinstance(value := node.meta.get("val"), torch.Tensor)
        else []
        for node in nodes
    ]
    examples: dict[Any, tuple[int, int]] = {}
    for at, (shape, leaf) in enumerate(zip(shapes, entry.leaves, strict=False)):
        for axis, size in enumerate(shape):
            # A derived size, such as 2*n, gives its symbol's value by solving for it.
            symbols: set[Any] = getattr(size, "free_symbols", set())
            if len(symbols) == 1:
                (symbol,) = symbols
                offset, slope = size.subs(symbol, 0), size.diff(symbol)
                if slope.is_Integer:
                    value = int((leaf.shape[axis] - offset) / slope)
                    examples.setdefault(symbol, (value, at))
    known = {symbol: value for symbol, (value, _) in examples.items()}
    for symbol, (example, at) in examples.items():
        bounds = exported.range_constraints.get(symbol)
        for value in _sizes(example, bounds, entry.leaves[at].numel()):
            sizes = known | {symbol: value}
            wanted = [[_value(size, sizes) for size in shape] for shape in shapes]
            leaves = [
                resized(leaf, shape) if shape else leaf
                for leaf, shape in zip(entry.leaves, wanted, strict=True)
            ]
            yield f"`{nodes[at].name}` of shape {wanted[at]}", leaves


def _symbolic(size: Any, exported: Any) -> Any:
    """A size as export left it. Lowering may since have fixed it, which is a fault."""
    if isinstance(size, int):
        return size
    original = size.node._expr
    promised = original.free_symbols <= exported.range_constraints.keys()
    return original if promised else size.node.expr


def _value(size: Any, sizes: dict[Any, int]) -> int:
    return size if isinstance(size, int) else int(size.subs(sizes))


def _sizes(example: int, bounds: Any, elements: int) -> list[int]:
    """The example's neighbours and the ends of its range."""
    if bounds is None:
        return []
    lowest = max(int(bounds.lower), 1)
    # Without a bound nothing larger fits, and that has a warning of its own.
    highest = int(bounds.upper) if bounds.upper.is_Integer else example
    highest = min(highest, example * max(2, MOST_ELEMENTS // max(elements, 1)))
    tried = (example - 1, example + 1, highest, lowest)
    return [n for n in dict.fromkeys(tried) if lowest <= n <= highest and n != example]
