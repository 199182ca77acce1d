"""A model as one flat graph of Core ATen calls, with markers for loops and state.

Every node is one tensor, and holds an example of it. A loop has no subgraph: its body
is whatever depends on its ``sample`` and ``carry`` nodes, up to ``stacked`` and
``last``. So a rewrite needs no special case for the inside of a loop.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.operator_schemas import normalize_function

from optrail._graph.stages import Origin

aten = torch.ops.aten
#: The name of the layer for a call whose module and line are not known.
WHOLE_MODEL = "the model"


@dataclasses.dataclass(eq=False)
class Loop:
    length: int
    origin: Origin


class Pick(NamedTuple):
    """One result of an operator that has several, as an operator of its own."""

    operator: Any
    item: int

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.operator(*args, **kwargs)[self.item]


def axis_of(shape: Sequence[int], stride: int, length: int) -> int | None:
    """The axis that holds time, if samples lie ``stride`` elements apart.

    A stride survives any reshape, also one that merges time with another axis.
    """
    for axis in reversed(range(len(shape))):
        inner = math.prod(shape[axis + 1 :])
        if stride % inner == 0 and inner * shape[axis] % (stride * length) == 0:
            return axis
    return None


def scaled(shape: Sequence[int], axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def step_shape(shape: Sequence[int], stride: int, length: int) -> list[int]:
    axis = axis_of(shape, stride, length)
    assert axis is not None
    return scaled(shape, axis, shape[axis] // length)


def split_time(window: Tensor, stride: int, length: int) -> Tensor:
    """The samples along a new first axis, each with a time axis of length 1."""
    shape = step_shape(window.shape, stride, length)
    if window.numel() != stride * length:
        window = window.reshape(-1, length, stride).transpose(0, 1)
    return window.reshape(length, *shape)


def join_time(samples: Tensor, stride: int, shape: Sequence[int]) -> Tensor:
    length = len(samples)
    if samples.numel() != stride * length:
        samples = samples.reshape(length, -1, stride).transpose(0, 1)
    return samples.reshape(shape)


# The markers. A call gives an example; the interpreter gives them their meaning.
def constant(value: Any) -> Any:
    """A weight, or a branch of ``cond``."""
    return value


def sample(window: Tensor, loop: Loop, stride: int) -> Tensor:
    """The part of a window that belongs to the loop's present iteration."""
    return split_time(window, stride, loop.length)[0]


def carry(first: Tensor, loop: Loop | None) -> Tensor:
    """State from the iteration before; with no loop, from the call before."""
    return first


def update(state: Tensor, value: Tensor) -> Tensor:
    """What a ``carry`` is next time."""
    return value


def stacked(value: Tensor, loop: Loop, stride: int, shape: Sequence[int]) -> Tensor:
    """The window of all iterations' values."""
    return join_time(value.expand(loop.length, *value.shape), stride, shape)


def last(value: Tensor, loop: Loop) -> Tensor:
    """The value in the loop's last iteration."""
    return value


ENTRIES, EXITS = (sample, carry), (stacked, last)
MARKERS = (*ENTRIES, *EXITS, update)


def example(node: Node) -> Any:
    return node.meta["val"]


def shape_of(node: Node) -> list[int]:
    return list(getattr(example(node), "shape", ()))


def type_of(value: Any) -> Any:
    return getattr(value, "shape", None), getattr(value, "dtype", None)


def operators(names: str) -> list[Any]:
    """Each with all of its overloads."""
    return [getattr(aten, name) for name in names.split()]


def operator_of(node: Node) -> Any:
    return node.target.operator if isinstance(node.target, Pick) else node.target


def arguments(node: Node) -> list[Node]:
    """The nodes among the arguments, each as often as it is given."""
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return found


def settings(node: Node) -> dict[str, Any]:
    """All arguments of an ATen call by their names, with the defaults."""
    given = normalize_function(
        operator_of(node), node.args, node.kwargs, normalize_to_only_use_kwargs=True
    )
    assert given is not None
    return given.kwargs


def dims_of(node: Node) -> list[int]:
    """The axes of the first argument that the operator works along."""
    given, rank = settings(node), len(shape_of(arguments(node)[0])) or 1
    dims = given.get("dim", given.get("dims", given.get("dimension")))
    dims = [dims] if isinstance(dims, int) else dims or range(rank)
    return [dim % rank for dim in dims]


def origin(node: Node) -> Origin:
    return node.meta.get("origin") or Origin()


def layer_name(where: Origin) -> str:
    return where.module or where.source or WHOLE_MODEL


def layer_path(name: str) -> str:
    """``encoder.lstm`` for ``encoder.lstm (LSTM)``, and "" for any other layer name."""
    return name.rpartition(" (")[0]


def layer_of(node: Node) -> str:
    return layer_name(origin(node))


def call(target: Any, args: Sequence[Any], kwargs: Any) -> Any:
    # Rewrites change strides. In ExecuTorch, every tensor is contiguous.
    if target is aten.as_strided.default:
        args = args[0].contiguous(), *args[1:]
    return (aten.reshape if target is aten.view.default else target)(*args, **kwargs)


def frozen(value: Any) -> Any:
    """Arguments as a key, in which 1, 1.0 and True differ."""
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, Tensor | torch.nn.Module):
        return id(value)
    return repr(value) if isinstance(value, int | float) else value


def call_key(node: Node, swap: Callable[[Node], Any] = lambda it: it) -> Any:
    """Equal for two nodes that make the same call, once their arguments are swapped."""
    return node.target, frozen(map_arg((node.args, node.kwargs), swap))


def computed(node: Node) -> Any:
    """What the call gives on its arguments' examples."""
    return call(node.target, *map_arg((node.args, node.kwargs), example))


def add(graph: Graph, where: Origin, target: Any, *args: Any, **kwargs: Any) -> Node:
    node = graph.create_node("call_function", target, args, kwargs, name="n")
    node.meta.update(origin=where, val=computed(node))
    return node


def beside(node: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    """A new node in the place of ``node``, from the same layer."""
    with node.graph.inserting_before(node):
        return add(node.graph, origin(node), target, *args, **kwargs)


def named(node: Node, name: str) -> Node:
    """Every input, constant and kept state has a name, if only an empty one."""
    node.meta["name"] = name
    return node


def constant_beside(node: Node, value: Tensor, name: str = "") -> Node:
    return named(beside(node, constant, value.contiguous()), name)


def started(add: Callable[..., Node], name: str) -> Node:
    """New state, which is false in the first call only."""
    no, yes = (named(add(constant, torch.tensor(on)), "") for on in (False, True))
    flag = named(add(carry, no, None), name)
    add(update, flag, yes)
    return flag


def reshaped_as(node: Node, source: Node) -> Node:
    return beside(node, aten.view.default, source, shape_of(node))


def marked(graph: Graph, *markers: Any) -> list[Node]:
    return [node for node in graph.nodes if node.target in markers]


def inputs_of(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="placeholder"))


def loops_of(graph: Graph) -> list[Loop]:
    found = (node.args[1] for node in marked(graph, *ENTRIES, *EXITS))
    return [loop for loop in dict.fromkeys(found) if loop]


def marks(graph: Graph, loop: Loop | None, *markers: Any) -> list[Node]:
    return [node for node in marked(graph, *markers) if node.args[1] is loop]


def kept_state(graph: Graph) -> list[Node]:
    return marks(graph, None, carry)


def next_value(state: Node) -> Node:
    return update_of(state).args[1]


def update_of(state: Node) -> Node:
    return next(u for u in state.users if u.target is update and u.args[0] is state)


def reachable(
    starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]
) -> set[Node]:
    found, waiting = set(), list(starts)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += neighbours(node)
    return found


def readers(node: Node) -> list[Node]:
    """What reads the value in this call, on a later iteration too."""
    in_a_loop = node.target is update and node.args[0].args[1]
    return [*node.users, node.args[0]] if in_a_loop else list(node.users)


def downstream(starts: Iterable[Node], stop_at: Sequence[Any] = ()) -> set[Node]:
    """The nodes and all that depends on them, as far as the markers ``stop_at``."""
    return reachable(starts, lambda n: () if n.target in stop_at else readers(n))


def upstream(starts: Iterable[Node]) -> set[Node]:
    """The nodes and all that they need, on an earlier iteration too."""
    return reachable(
        starts,
        lambda n: n.all_input_nodes + ([update_of(n)] if n.target is carry else []),
    )


def drop_unused(graph: Graph) -> None:
    needed = {*upstream([graph.output_node()]), *inputs_of(graph)}
    unused = [node for node in graph.nodes if node not in needed]
    for node in unused:
        node.args, node.kwargs = (), {}
    for node in unused:
        graph.erase_node(node)


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(operator_of(node), "tags", ())


def varying(graph: Graph) -> set[Node]:
    """The nodes that are not the same on every call and every iteration."""
    return downstream(
        node
        for node in graph.nodes
        if node.op != "call_function" or node.target in MARKERS or is_random(node)
    )
