"""Chooses the products that take several rows at a time, and so reuse loaded weights.

The kernels for that take four rows in float, and two in integers.
"""

from optrail._base.quantities import ceiling
from optrail._compiler import layouts
from optrail._compiler.ir.editing import Editor
from optrail._compiler.ir.nodes import Op
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.weighted import fixed_bias, product_of
from optrail._compiler.operators.convolutions import runs_of_positions
from optrail._compiler.operators.rows import tile_height
from optrail._compiler.passes.packing import packable_weights

#: With fewer multiplications, the kernel's flash buys too little.
_FEWEST_PRODUCTS = 4096
#: The last tile overlaps the one before it. Past this much work, single rows win.
_MOST_WORK = 1.15
#: How far the tiles' scratch memory may raise the arena's size.
_MOST_RAM = 1.02
_FLOAT_BYTES = 4


def choose_tiles(program: Program) -> None:
    editor = Editor(program)
    products = [op for op in editor.ops if op.name in ("matmul", "convolution")]
    # Even a single row takes some scratch memory, so that much is no loss.
    peak = max(
        [editor.arena.peak]
        + [editor.arena.bytes_at[editor.time[op]] + _row_scratch(op) for op in products]
    )

    def suits(op: Op) -> bool:
        needed = editor.arena.bytes_at[editor.time[op]] + _tile_scratch(op)
        return op in products and _is_faster(op) and needed <= _MOST_RAM * peak

    chosen = [op for op in products if product_of(op).weights.buffer.scales]
    chosen = [op for op in chosen if not product_of(op).bias and suits(op)]
    # Tiles want float weights in another order, so all their users must agree.
    for _, users in packable_weights(program):
        if all(op in products and fixed_bias(op) is not None for op in users):
            chosen += users if all(map(suits, users)) else []
    for op in chosen:
        op.options["tiled"] = True


def _sizes(op: Op) -> tuple[int, int, int]:
    """The rows that one loop takes, and the inputs and outputs of each."""
    x, groups = product_of(op).x, product_of(op).weights.shape[0]
    if op.name == "matmul":
        return x.shape[1], x.shape[2], op.result.shape[2]
    (window,) = product_of(op).rest
    rows = runs_of_positions(op.result).shape[-1]
    return rows, window.taps * x.shape[1] // groups, op.result.shape[1] // groups


def _is_faster(op: Op) -> bool:
    rows, depth, width = _sizes(op)
    weights = product_of(op).weights
    height = tile_height(weights)
    if rows < height or width < layouts.TILE_WIDTH or depth < 2:
        return False
    work = ceiling(rows, height) * height / rows
    if not weights.buffer.scales:  # Single rows of integers overlap their blocks too.
        work *= ceiling(width, layouts.TILE_WIDTH) * layouts.TILE_WIDTH / width
    return work <= _MOST_WORK and op.result.size * depth >= _FEWEST_PRODUCTS


def _gathers(op: Op) -> bool:
    return op.name == "convolution" or not product_of(op).x[0][0].is_dense


def _row_scratch(op: Op) -> int:
    _, depth, width = _sizes(op)
    scatters = op.name == "convolution" or not op.result[0][0].is_dense
    inputs = depth if _gathers(op) else 0
    if product_of(op).weights.buffer.scales:
        inputs = max(inputs, depth // 2)
    return _FLOAT_BYTES * (inputs + width if scatters else inputs)


def _tile_scratch(op: Op) -> int:
    _, depth, _ = _sizes(op)
    weights = product_of(op).weights
    gathered = depth * tile_height(weights) if _gathers(op) else 0
    rounded = (
        depth + 2 if weights.buffer.scales else 0
    )  # Two rows of int16, with units.
    return _FLOAT_BYTES * (gathered + rounded)
