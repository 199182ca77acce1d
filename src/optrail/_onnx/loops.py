"""``Loop``, unrolled. Keras exports a recurrent layer so if ONNX has no node for it.

The compiler rolls equal steps up again, as it does for a loop in Python.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from optrail._base.limits import MAX_STEPS
from optrail._onnx import folding
from optrail._onnx.calls import TensorMaker, UnsupportedNode
from optrail._onnx.graph import Node


def unrolled(
    node: Node,
    values: Sequence[Any],
    run_body: Callable[[int, list[Any]], list[Any]],
    make_tensor: TensorMaker,
) -> list[Any]:
    """The loop's last carried values, and then each of its other outputs stacked.

    ``run_body`` takes the number of an iteration and the body's inputs.
    """
    limit, condition, *carried = values
    has_condition = condition is not None
    rows: list[list[Any]] = []
    while len(rows) < _known(limit, math.inf) and _known(condition, True):
        if len(rows) == MAX_STEPS:
            raise UnsupportedNode(f"it takes more than {MAX_STEPS:,} iterations")
        inputs = [np.array(len(rows), np.int64), np.array(True), *carried]
        goes_on, *results = run_body(len(rows), inputs)
        condition = goes_on if has_condition else None
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(row)
    if not rows and any(node.outputs[len(carried) :]):
        raise UnsupportedNode("it takes no iteration, so its output has no shape")
    columns = zip(*rows, strict=True)
    return [*carried, *(_stacked(column, make_tensor) for column in columns)]


def _known(value: Any, if_left_out: float) -> Any:
    if value is None:
        return if_left_out
    if not isinstance(value, np.ndarray):
        raise UnsupportedNode("its number of iterations depends on the data")
    return value.item()


def _stacked(parts: Sequence[Any], make_tensor: TensorMaker) -> Any:
    if all(map(folding.is_known, parts)):
        return np.stack(parts)
    return torch.stack(
        [make_tensor("step", it) if folding.is_known(it) else it for it in parts]
    )
