"""Reading a node: its example, its operator and arguments, and where it came from."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.operator_schemas import normalize_function

from optrail._graph.stages import Origin

aten = torch.ops.aten
#: The name of the layer for a call whose module and line are not known.
WHOLE_MODEL = "the model"


class Pick(NamedTuple):
    """One result of an operator that has several, as an operator of its own."""

    operator: Any
    item: int

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.operator(*args, **kwargs)[self.item]


class Span(NamedTuple):
    """The positions from ``start`` up to ``stop`` along one axis."""

    axis: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


def inputs_of(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="placeholder"))


def outputs_of(graph: Graph) -> list[Node]:
    return list(graph.output_node().args[0])


def example(node: Node) -> Any:
    """The node's value for the model's example inputs."""
    return node.meta["val"]


def shape_of(node: Node) -> list[int]:
    return list(getattr(example(node), "shape", ()))


def rank_of(node: Node) -> int:
    return len(shape_of(node))


def size_of(node: Node) -> int:
    """The number of elements."""
    return example(node).numel()


def dtype_of(node: Node) -> torch.dtype | None:
    """None for a value that is no tensor."""
    return getattr(example(node), "dtype", None)


def type_of(value: Any) -> tuple[Any, Any]:
    """A value's shape and dtype, to compare with another's."""
    return getattr(value, "shape", None), getattr(value, "dtype", None)


def name_of(node: Node) -> str:
    """The user's name for an input, a constant or kept state; otherwise ""."""
    return node.meta.get("name", "")


def origin(node: Node) -> Origin:
    """The user's module and line that the node came from."""
    return node.meta.get("origin") or Origin()


def layer_name(where: Origin) -> str:
    """What messages call a layer: ``lstm (LSTM)``, or else ``model.py:12``."""
    return where.module or where.source or WHOLE_MODEL


def layer_of(node: Node) -> str:
    return layer_name(origin(node))


def layer_path(name: str) -> str:
    """``encoder.lstm`` for ``encoder.lstm (LSTM)``, and "" for any other layer name."""
    return name.rpartition(" (")[0]


def operator_families(names: str) -> list[Any]:
    """The ATen operators with these names, each standing for all its overloads."""
    return [getattr(aten, name) for name in names.split()]


def operator_of(node: Node) -> Any:
    """What the node calls, whichever of the results it picks."""
    return node.target.operator if isinstance(node.target, Pick) else node.target


def family_of(node: Node) -> Any:
    """The operator without its overload, such as ``aten.add``. None for a marker."""
    return getattr(operator_of(node), "overloadpacket", None)


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(operator_of(node), "tags", ())


def source_of(node: Node) -> Node:
    """The first argument: the tensor that a view, a slice or a reduction works on."""
    return node.args[0]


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
    given = settings(node)
    rank = max(rank_of(arguments(node)[0]), 1)
    dims = given.get("dim", given.get("dims", given.get("dimension")))
    if isinstance(dims, int):
        dims = [dims]
    return [dim % rank for dim in dims or range(rank)]


def cat_parts(cat: Node) -> list[Node]:
    return list(cat.args[0])


def cat_axis(cat: Node) -> int:
    dim = cat.args[1] if len(cat.args) > 1 else 0
    return dim % rank_of(cat)


def span_of(node: Node) -> Span | None:
    """What a ``select`` or a ``slice`` takes, if that is fixed and has no gaps."""
    if node.target not in (aten.select.int, aten.slice.Tensor):
        return None
    if len(node.all_input_nodes) > 1:  # A position is computed from the data.
        return None
    given, (axis,) = settings(node), dims_of(node)
    if node.target is aten.select.int:
        first, count = given["index"], 1
    else:
        first, count = given["start"], shape_of(node)[axis]
        if count != 1 and given["step"] != 1:
            return None
    start, _, _ = slice(first, None).indices(shape_of(source_of(node))[axis])
    return Span(axis, start, start + count)


def counts_from_end(node: Node) -> bool:
    """Whether the node is a slice with a negative start, as in ``x[-10:]``."""
    if node.target is not aten.slice.Tensor:
        return False
    start = settings(node)["start"]
    return isinstance(start, int) and start < 0


def run_operator(target: Any, args: Sequence[Any], kwargs: Any) -> Any:
    """Call an operator as if every tensor were contiguous, as it is in ExecuTorch."""
    if target is aten.as_strided.default:
        source, *rest = args
        return target(source.contiguous(), *rest, **kwargs)
    if target is aten.view.default:
        return aten.reshape(*args, **kwargs)
    return target(*args, **kwargs)


def computed(node: Node) -> Any:
    """What the call gives on its arguments' examples."""
    args, kwargs = map_arg((node.args, node.kwargs), example)
    return run_operator(node.target, args, kwargs)


def as_key(value: Any) -> Any:
    """Arguments in a form that can be hashed, and in which 1, 1.0 and True differ."""
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        return tuple(map(as_key, value))
    if isinstance(value, Tensor | torch.nn.Module):
        return id(value)
    if isinstance(value, int | float):
        return repr(value)
    return value


def call_key(node: Node, stand_in: Callable[[Node], Any] = lambda node: node) -> Any:
    """Equal for two nodes that make the same call on their arguments' stand-ins."""
    return node.target, as_key(map_arg((node.args, node.kwargs), stand_in))
