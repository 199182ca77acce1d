"""The calls that multiply many rows by one matrix, for products and convolutions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from optrail._base.quantities import ceiling
from optrail._compiler import layouts
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.tensors import LoopCounter, Tensor
from optrail._compiler.literals import literal
from optrail._compiler.operators.broadcast import apply_to
from optrail._compiler.operators.packed import multiply


@dataclass(frozen=True)
class Row:
    """The row ``first + stride * counter``, for each such loop around it."""

    first: int = 0
    moves: tuple[tuple[LoopCounter, int], ...] = ()

    def plus(self, count: int | LoopCounter, stride: int = 1) -> "Row":
        if isinstance(count, LoopCounter):
            return Row(self.first, (*self.moves, (count, stride)))
        return Row(self.first + stride * count, self.moves)

    def of(self, matrix: Tensor, count: int) -> Tensor:
        """So many rows of a matrix, from this one on."""
        rows, step = matrix.sliced(0, self.first, self.first + count), matrix.strides[0]
        moves = [(counter, stride * step) for counter, stride in self.moves]
        return replace(rows, moves=(*rows.moves, *moves))

    def in_c(self) -> str:
        terms = [c.name if n == 1 else f"{n} * {c.name}" for c, n in self.moves]
        if self.first or not terms:
            terms.append(str(self.first))
        return " + ".join(terms)


#: Gives so many rows of inputs, from a first one on, as a matrix whose rows are dense.
RowReader = Callable[[Row, int], Tensor]


def tile_height(weights: Tensor) -> int:
    """How many rows the kernel for these weights takes at a time."""
    return 2 if weights.buffer.scales else 4


def activation_of(slope: float | None) -> str:
    """What a kernel does to its results. ``slope`` is that of a leaky ReLU."""
    if slope is None:
        return "plain"
    return "relu" if slope == 0 else "leaky_relu"


def activate(builder: Builder, y: Tensor, slope: float | None) -> None:
    """Apply the activation afterwards, where no kernel has done so."""
    if slope == 0:
        apply_to(builder, "relu", y, y)
    elif slope is not None:
        apply_to(builder, "leaky_relu", y, y, slope)


def multiply_singly(
    builder: Builder,
    y: Tensor,
    read_rows: RowReader,
    w: Tensor,
    bias: Tensor | None,
    gains: Tensor | None,
    row_name: str,
) -> None:
    """``y`` and ``bias`` are [rows, width], and ``w`` is one matrix."""
    with builder.loop(row_name, y.shape[0]) as row:
        x, start = read_rows(Row().plus(row), 1)[0], bias[row] if bias else None
        sums = y[row] if y[row].is_dense else builder.empty(y.shape[1:])
        if w.buffer.packed:
            multiply(builder, sums, [x], w, start, gains=gains)
        else:
            builder.call("op_addmm", sums, start, x, w, *w.shape)
        if sums != y[row]:
            builder.copy(y[row], sums)


def multiply_in_tiles(
    builder: Builder,
    y: Tensor,
    read_rows: RowReader,
    w: Tensor,
    bias: Tensor | None,
    gains: Tensor | None,
    slope: float | None,
) -> None:
    """The same, with the activation. Every row has the first one's bias."""
    rows, height = y.shape[0], tile_height(w)
    ending = activation_of(slope).upper(), literal(slope or 0)

    def one_tile(row: Row) -> None:
        results = row.of(y, height)
        layout = *results.strides, y.shape[1]
        if gains:
            levels, units, steps = _rounded_pair(builder, read_rows, row, w, gains)
            kernel = f"op_tile_{w.buffer.packed}"
            builder.call(kernel, results, *layout, levels, steps, units, w, *ending)
        else:
            x, start = read_rows(row, height), bias[0] if bias else None
            inputs = x, x.strides[0], x.shape[1]
            builder.call("op_tile", results, *layout, *inputs, w, start, *ending)

    with builder.loop("tile", rows // height) as tile:
        one_tile(Row().plus(tile, height))
    if rows % height:  # The last tile overlaps the one before it.
        one_tile(Row(rows - height))


def _rounded_pair(
    builder: Builder, read_rows: RowReader, row: Row, w: Tensor, gains: Tensor
) -> tuple[Tensor, Tensor, int]:
    """Two rows as int16, taking turns word by word; their units; the words of each."""
    depth, step_inputs = gains.size - 1, layouts.STEP_INPUTS[w.buffer.packed]
    words = ceiling(depth, step_inputs) * step_inputs // 2
    x = read_rows(row, 2)
    levels, units = builder.empty([2 * words]), builder.empty([2])
    arguments = Pointer(units, written=True), gains, x, x.strides[0], depth
    builder.call("op_quantize_two", levels, *arguments)
    return levels, units, words
