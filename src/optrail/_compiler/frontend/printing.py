"""A graph as text: a line for each call, in running order, with its layer."""

from collections import defaultdict
from typing import Any

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.schedule import Body, schedule


def text_of(graph: Graph) -> str:
    numbers: dict[Node, int] = defaultdict(lambda: len(numbers))

    def word(it: Any) -> str:
        if isinstance(it, list | tuple):
            return f"[{', '.join(map(word, it))}]"
        if not isinstance(it, Node):
            return str(it)
        if it.target is dag.constant:
            return f"@{it.meta['name'].replace(' and ', '+') or 'constant'}"
        return it.meta["name"] if it.op == "placeholder" else f"%{numbers[it]}"

    def line(node: Node) -> str:
        if node.op == "output":
            return f"return {word(node.args[0])}"
        dtype = str(getattr(dag.example(node), "dtype", "scalar"))
        result = f"{word(node)}: {dtype.removeprefix('torch.')}{dag.shape_of(node)}"
        if node.op == "placeholder":
            return f"input {result}"
        given = [word(a) for a in node.args if not isinstance(a, dag.Loop)]
        given += (f"{key}={word(value)}" for key, value in node.kwargs.items())
        item = f"[{node.target.item}]" if isinstance(node.target, dag.Pick) else ""
        name = dag.operator_of(node).__name__.partition(".")[0]
        layer = node.meta.get("name") or dag.layer_of(node)
        return f"{result} = {name}({', '.join(given)}){item}  # {layer}"

    lines = []
    for unit in schedule(graph):
        if isinstance(unit, Body):
            lines.append(f"loop {unit.loop.length} times:")
            lines += (f"    {line(node)}" for node in unit.nodes)
        elif unit.target is not dag.constant:
            lines.append(line(unit))
    return "\n".join(lines)
