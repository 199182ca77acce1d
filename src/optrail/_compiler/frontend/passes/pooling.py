"""A sum, mean or maximum over a loop's outputs, as a result that the loop carries."""

import math
from typing import Any

import torch
from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import add_beside, aten, example
from optrail._compiler.frontend.time_layout import find_time_axis

#: A plain float32 sum of this many terms is off by about one unit in the last place.
LONGEST_PLAIN_SUM = 32
_POOLS = (aten.sum.dim_IntList, aten.mean.dim, aten.amax.default)


def running_pool(pool: Node, window: Node) -> Node | None:
    """``pool`` of the ``stacked`` node ``window``, with no window in RAM.

    None if ``pool`` is no sum, mean or maximum of floats over the loop's steps alone.
    """
    value, loop, shape = (
        dag.step_value(window),
        dag.loop_of(window),
        dag.shape_of(window),
    )
    axis = find_time_axis(shape, dag.stride_of(window), loop.length)
    if axis is None or pool.target not in _POOLS:
        return None
    if pool.kwargs or dag.dims_of(pool) != [axis]:
        return None
    if shape[axis] != loop.length or not example(value).is_floating_point():
        return None
    if pool.target is aten.amax.default:
        result = _accumulated(pool, value, loop, aten.maximum.default, -math.inf)
    elif loop.length <= LONGEST_PLAIN_SUM:
        result = _accumulated(pool, value, loop, aten.add.Tensor, 0.0)
    else:
        result = _compensated_sum(pool, value, loop)
    if pool.target is aten.mean.dim:
        result = add_beside(pool, aten.div.Tensor, result, float(loop.length))
    return dag.reshaped_as(pool, result)


def _new_state(pool: Node, like: Node, loop: dag.StepLoop, start: float) -> Node:
    first = dag.constant_beside(pool, torch.full_like(example(like), start))
    return add_beside(pool, dag.carry, first, loop)


def _accumulated(
    pool: Node, value: Node, loop: dag.StepLoop, combine: Any, start: float
) -> Node:
    """The last result of ``so_far = combine(so_far, value)``."""
    so_far = _new_state(pool, value, loop, start)
    combined = add_beside(pool, combine, so_far, value)
    add_beside(pool, dag.update, so_far, combined)
    return add_beside(pool, dag.last, combined, loop)


def _compensated_sum(pool: Node, value: Node, loop: dag.StepLoop) -> Node:
    """Kahan's sum, which takes each step's rounding error off the next term.

    ``-ffast-math`` cannot cancel these operations: the plain C forbids reordering, and
    under ExecuTorch each is a kernel call of its own.
    """
    total = _new_state(pool, value, loop, 0.0)
    excess = _new_state(pool, value, loop, 0.0)
    term = add_beside(pool, aten.sub.Tensor, value, excess)
    new_total = add_beside(pool, aten.add.Tensor, total, term)
    really_added = add_beside(pool, aten.sub.Tensor, new_total, total)
    new_excess = add_beside(pool, aten.sub.Tensor, really_added, term)
    add_beside(pool, dag.update, total, new_total)
    add_beside(pool, dag.update, excess, new_excess)
    accurate = add_beside(pool, dag.last, new_total, loop)

    # An infinity makes the excess NaN, and then the plain sum has PyTorch's result.
    plain = _accumulated(pool, value, loop, aten.add.Tensor, 0.0)
    is_lost = add_beside(pool, aten.isnan.default, accurate)
    return add_beside(pool, aten.where.self, is_lost, plain, accurate)
