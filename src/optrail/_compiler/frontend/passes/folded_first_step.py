"""Undoing what an exporter worked out of a loop's first step.

From a state of zeros, ``h @ W + b`` is just ``b``, so an ONNX file may lack the first
step's product. That product then seems to be the loop's state, in place of ``h``, and
the step is no longer one cell.
"""

import torch
from torch.fx import Node, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import add_beside, aten
from optrail._compiler.frontend.passes.unrolled_loops import UnrolledLoop
from optrail._compiler.frontend.schedule import constant_value

_PRODUCTS = (aten.mm.default, aten.addmm.default)


def restore_first_products(unrolled: UnrolledLoop) -> None:
    """Start each state that is a product from the same product of zeros."""
    varying = dag.varying(unrolled.body[0].graph)
    renewer_of = {first: node for node, first in unrolled.steps[0].items()}
    for state, initial in list(unrolled.initial.items()):
        h, calls = _affine_calls(state, varying)
        has_product = any(call.target in _PRODUCTS for call in calls)
        if (
            not has_product
            or initial in varying
            or renewer_of.get(h) not in unrolled.body
        ):
            continue
        zeros = torch.zeros(dag.shape_of(h), dtype=dag.dtype_of(h))
        start = unrolled.initial.get(h) or dag.constant_beside(h, zeros)
        if start in varying:
            continue
        product = _repeated_on(start, calls, varying)
        if torch.equal(constant_value(product), constant_value(initial)):
            unrolled.initial |= {h: start, state: product}
            unrolled.renewed_by[h] = renewer_of[h]


def _affine_calls(node: Node, varying: set[Node]) -> tuple[Node, list[Node]]:
    """``h``, and the calls in order that make the node (a part of) ``h @ W + b``."""
    calls: list[Node] = []
    allowed = [aten.view.default, aten.slice.Tensor, aten.add.Tensor, *_PRODUCTS]
    while node.target in allowed:
        sources = [it for it in dag.arguments(node) if it in varying]
        if len(sources) != 1:
            break
        if node.target in _PRODUCTS:
            allowed = [aten.view.default]
        calls.insert(0, node)
        (node,) = sources
    return node, calls


def _repeated_on(value: Node, calls: list[Node], varying: set[Node]) -> Node:
    """The result of the same calls, given ``value`` in place of ``h``."""
    for call in calls:
        given = {it: value if it in varying else it for it in dag.arguments(call)}
        args, kwargs = map_arg((call.args, call.kwargs), given.__getitem__)
        value = add_beside(call, call.target, *args, **kwargs)
    return value
