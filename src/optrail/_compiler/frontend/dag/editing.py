"""Adding nodes to a graph. Each new node gets its example and its layer at once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from optrail._compiler.frontend.dag.markers import carry, constant, update
from optrail._compiler.frontend.dag.nodes import aten, computed, origin, shape_of
from optrail._graph.stages import Origin


def add(graph: Graph, where: Origin, target: Any, *args: Any, **kwargs: Any) -> Node:
    """Add a call of ``target``, from the layer ``where``."""
    node = graph.create_node("call_function", target, args, kwargs, name="n")
    node.meta.update(origin=where, val=computed(node))
    return node


def add_beside(node: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    """Add a call just before ``node``, from the same layer."""
    with node.graph.inserting_before(node):
        return add(node.graph, origin(node), target, *args, **kwargs)


def named(node: Node, name: str) -> Node:
    """Give an input, a constant or kept state its name, and return it."""
    node.meta["name"] = name
    return node


def add_constant(graph: Graph, value: Any, name: str = "") -> Node:
    return named(add(graph, Origin(), constant, value), name)


def constant_beside(node: Node, value: Tensor, name: str = "") -> Node:
    """Add a constant just before ``node``, from the same layer."""
    return named(add_beside(node, constant, value.contiguous()), name)


def reshaped_as(node: Node, source: Node) -> Node:
    """Add a view of ``source`` that can take the place of ``node``."""
    return add_beside(node, aten.view.default, source, shape_of(node))


def add_started_flag(add_call: Callable[..., Node], name: str) -> Node:
    """Add kept state that is false in the first call only."""
    false = add_call(constant, torch.tensor(False))
    true = add_call(constant, torch.tensor(True))
    flag = named(add_call(carry, false, None), name)
    add_call(update, flag, true)
    return flag


def disconnect(node: Node) -> None:
    """Stop a dead node from counting as a user of its arguments."""
    node.args, node.kwargs = (), {}


def replace(node: Node, better: Node) -> None:
    """Make every user of ``node`` read ``better``, and disconnect ``node``."""
    node.replace_all_uses_with(better)
    disconnect(node)
