"""Running a graph, in eager PyTorch or under export."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple, replace
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.traceback import annotate

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.scans import LoopAsScan, Values
from optrail._compiler.frontend.schedule import LoopBody, schedule
from optrail._graph.stages import Origin
from optrail._torch.provenance import ORIGIN


def evaluate(
    graph: Graph, inputs: Sequence[Tensor], stored: Mapping[Node, Any]
) -> Values:
    """Run one call, and return the value of every node outside the loops.

    ``stored`` stands in for constants, and has the state from the call before.
    """
    values: Values = dict(zip(dag.inputs_of(graph), inputs, strict=True))
    values.update(stored)
    for unit in schedule(graph):
        if isinstance(unit, LoopBody):
            with in_layer(unit.loop.origin):
                LoopAsScan(unit, values, _compute).run()
        elif unit not in values and unit.op != "output":
            _compute(unit, values)
    return values


def in_layer(where: Origin) -> AbstractContextManager[Any]:
    """Give what is exported meanwhile this origin."""
    if not (where.operator and where.source):
        # Without a module, such an origin would not be taken for one.
        where = replace(where, module=dag.layer_name(where))
    return annotate({ORIGIN: astuple(where)})


def _compute(node: Node, values: Values) -> None:
    """Add the node's value to ``values``."""
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    with in_layer(dag.origin(node)):
        if not isinstance(node.target, dag.Pick):
            values[node] = dag.run_operator(node.target, args, kwargs)
            return
        # The operator runs once, however many of its results are picked.
        operator, item = node.target
        call = operator, dag.as_key((node.args, node.kwargs))
        if call not in values:
            values[call] = operator(*args, **kwargs)
        values[node] = values[call][item]
