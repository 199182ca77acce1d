"""Leaves out the last rows and columns of a convolution, if its pooling skips them."""

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Op
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.uses import Uses
from optrail._compiler.ir.weighted import change_product, product_of
from optrail._compiler.operators.windows import Window


def trim_unread(program: Program) -> None:
    """Of 49 rows, a pooling by two reads 48."""
    uses = Uses(program)
    for pooling in uses.ops:
        if pooling.name != "max_pool":
            continue
        x, window = pooling.operands
        convolution = uses.definition(x.buffer)
        if not convolution or convolution.name not in ("convolution", "depthwise"):
            continue
        is_its_result = x.is_whole and x.shape == convolution.result.shape
        if is_its_result and uses.readers[x.buffer] == [pooling]:
            _trim(program, convolution, pooling, window)


def _trim(program: Program, convolution: Op, pooling: Op, window: Window) -> None:
    height, width = window.down.inputs_read, window.across.inputs_read
    shape = *convolution.result.shape[:2], height, width
    y = Builder.in_place_of(convolution, program).empty(shape)
    (own,) = product_of(convolution).rest
    convolution.results = (y,)
    down, across = own.down._replace(out=height), own.across._replace(out=width)
    change_product(convolution, rest=(own._replace(down=down, across=across),))
    down, across = window.down._replace(size=height), window.across._replace(size=width)
    pooling.operands = y, Window(down, across)
