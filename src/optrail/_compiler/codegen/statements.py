"""A block of the IR as lines of text, which are C once its kernels are selected."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optrail._base import opnames
from optrail._base.ctext import comment
from optrail._compiler.codegen.names import Names, variable
from optrail._compiler.ir import nodes
from optrail._compiler.ir.nodes import At, Node
from optrail._compiler.ir.tensors import Tensor
from optrail._pte.program import Instruction

_COMMENT_COLUMN = 44


def statements(
    block: list[Node],
    names: Names,
    calls: Sequence[Instruction],
    layers: Mapping[int, str],
) -> Iterator[tuple[int, str]]:
    """Each line, with the instruction that it comes from, or -1."""
    depth, layer = 1, None
    for node in nodes.walk(block):
        depth -= isinstance(node, nodes.Else | nodes.End)
        indent, code, index = "    " * depth, _code(node, names), node.instruction
        depth += isinstance(node, nodes.Loop | nodes.Branch | nodes.Else)
        if node.writes and index in layers and layer != (layer := layers[index]):
            yield -1, indent + comment(f"Layer: {layer}")
        if index < 0 or isinstance(node, nodes.Loop):
            yield -1, indent + code
            continue
        label = opnames.base(calls[index].target or calls[index].kind).split("::")[-1]
        remark = f": {_remark(node, names)}" if isinstance(node, nodes.Note) else ""
        line = f"{indent + code:{_COMMENT_COLUMN - 1}} " if code else indent
        yield index, f"{line}/* {index} {label}{remark} */"


def _for(name: str, count: int) -> str:
    return f"for (int {name} = 0; {name} < {count}; {name}++) "


def _code(node: Node, names: Names) -> str:
    match node:
        case nodes.Loop():
            return _for(*node.counter) + "{"
        case nodes.Branch():
            return f"if ({names.expression(At(node.condition, item=True))}) {{"
        case nodes.Else():
            return "} else {"
        case nodes.End():
            return "}"
        case nodes.Op():
            results, operands = (
                ", ".join(_operand(each, names) for each in group)
                for group in (node.results, node.operands)
            )
            return f"{results} = {node.name}({operands})"
        case nodes.Call(kernel=kernel, arguments=(first, *_)):
            given = [names.expression(argument) for argument in node.arguments]
            loops = "".join(_for(variable(d), n) for d, n in enumerate(node.loops))
            if not node.writes:
                return f"if ({kernel}({', '.join(given)})) return 1;"
            if isinstance(first, At) and first.item:
                return f"{loops}{given[0]} = {kernel}({', '.join(given[1:])});"
            return f"{loops}{kernel}({', '.join(given)});"
    return ""


def _operand(operand: Any, names: Names) -> str:
    if not isinstance(operand, Tensor):
        return str(operand)
    strides = "" if operand.is_dense else f" strides {list(operand.strides)}"
    kind = f"{operand.buffer.format}{list(operand.shape)}{strides}"
    return f"{names.expression(At(operand))}: {kind}"


def _remark(note: nodes.Note, names: Names) -> str:
    if not note.views:
        return note.text
    known = (t for t in note.views if t.size and t.buffer in names)
    places = ", ".join(names.expression(At(tensor)) for tensor in known)
    if all(tensor.is_constant for tensor in note.views):
        return "done ahead" + f", in {places}" * bool(places)
    return f"read in place, at {places}" if places else "nothing to copy"
