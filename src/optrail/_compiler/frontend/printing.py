"""A graph as text: a line for each call, in running order, with its layer."""

from typing import Any

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.schedule import LoopBody, schedule


def text_of(graph: Graph) -> str:
    """What ``--explain`` prints after a pass."""
    printer = _Printer()
    lines = []
    for unit in schedule(graph):
        if isinstance(unit, LoopBody):
            lines.append(f"loop {unit.loop.length} times:")
            lines += (f"    {printer.line(node)}" for node in unit.nodes)
        elif unit.target is not dag.constant:
            lines.append(printer.line(unit))
    return "\n".join(lines)


class _Printer:
    """Writes an input as ``x``, a constant as ``@head.bias`` and a result as ``%3``."""

    def __init__(self) -> None:
        self._numbers: dict[Node, int] = {}

    def line(self, node: Node) -> str:
        if node.op == "output":
            return f"return {self._word(dag.outputs_of(node.graph))}"
        dtype = str(dag.dtype_of(node) or "scalar").removeprefix("torch.")
        result = f"{self._word(node)}: {dtype}{dag.shape_of(node)}"
        if node.op == "placeholder":
            return f"input {result}"
        remark = dag.name_of(node) or dag.layer_of(node)
        return f"{result} = {self._call(node)}  # {remark}"

    def _call(self, node: Node) -> str:
        shown = [given for given in node.args if not isinstance(given, dag.StepLoop)]
        words = list(map(self._word, shown))
        words += (f"{key}={self._word(value)}" for key, value in node.kwargs.items())
        name = dag.operator_of(node).__name__.partition(".")[0]
        item = f"[{node.target.item}]" if isinstance(node.target, dag.Pick) else ""
        return f"{name}({', '.join(words)}){item}"

    def _word(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._word, value))}]"
        if not isinstance(value, Node):
            return str(value)
        if value.target is dag.constant:
            return f"@{dag.name_of(value).replace(' and ', '+') or 'constant'}"
        if value.op == "placeholder":
            return dag.name_of(value)
        return f"%{self._numbers.setdefault(value, len(self._numbers))}"
