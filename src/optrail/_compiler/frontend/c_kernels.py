"""Whether plain C has a kernel for a call of the graph, by its operator and dtypes."""

from functools import cache

from torch.fx import Graph, Node

from optrail._base import opnames
from optrail._compiler.frontend import dag
from optrail._compiler.literals import TYPES
from optrail._compiler.operators import OPERATORS
from optrail._torch.capture import operator_name

#: A convolution's result has a batch, channels, and at most two more axes.
_HIGHEST_CONVOLUTION_RANK = 4


def base_name(operator: str) -> str:
    """``aten::view`` for both ``aten::view.default`` and ``aten::view_copy.out``."""
    return opnames.base(operator).removesuffix("_copy")


def base_name_of(node: Node) -> str:
    return base_name(operator_name(dag.operator_of(node)))


@cache
def _known_operators() -> set[str]:
    return set(map(base_name, OPERATORS))


def calls_with_no_c_kernel(graph: Graph) -> list[Node]:
    """The calls that an input affects, and whose operator plain C does not have."""
    varying = dag.varying(graph)
    calls = (node for node in graph.nodes if node in varying and dag.family_of(node))
    return [node for node in calls if base_name_of(node) not in _known_operators()]


def has_c_kernel(node: Node) -> bool:
    """False for any call on complex numbers, and so for an FFT of whatever size."""
    dtypes = {dag.dtype_of(each) for each in (node, *node.all_input_nodes)}
    if any(str(dtype).removeprefix("torch.") not in TYPES for dtype in dtypes):
        return False
    family = dag.family_of(node)
    if family in dag.operator_families("mm bmm addmm convolution"):
        is_float = dag.example(node).is_floating_point()
        return is_float and dag.rank_of(node) <= _HIGHEST_CONVOLUTION_RANK
    return base_name_of(node) in _known_operators()
