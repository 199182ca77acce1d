"""A block of the IR as lines of text, which are C once its kernels are selected."""

from typing import Any, NamedTuple

from optrail._base.ctext import comment
from optrail._compiler.codegen.names import Names, loop_variable
from optrail._compiler.ir import nodes
from optrail._compiler.ir.nodes import Node, Pointer
from optrail._compiler.ir.tensors import Buffer, Tensor

INDENT = "    "
_COMMENT_COLUMN = 44


class Statement(NamedTuple):
    """One line of a function's body."""

    text: str
    #: None for the comment that opens a layer.
    node: Node | None = None
    #: The instruction that its comment names, if it has one.
    instruction: int | None = None


def statements(
    block: list[Node], names: Names, both_arms: bool = False
) -> list[Statement]:
    """With ``both_arms``, each branch runs one arm and then the other, to be priced."""
    lines, depth, last_layer = [], 1, None
    for node in nodes.walk(block):
        if isinstance(node, nodes.Else | nodes.End):
            depth -= 1
        indent, layer = INDENT * depth, node.layer
        if node.writes and layer and layer.is_from_model and layer != last_layer:
            lines.append(Statement(indent + comment(f"Layer: {layer.name}")))
            last_layer = layer
        code = _both_arms_code(node, names) if both_arms else _code(node, names)
        lines.append(_statement(node, indent, code, names))
        if isinstance(node, nodes.Loop | nodes.Branch | nodes.Else):
            depth += 1
    return lines


def _statement(node: Node, indent: str, code: str, names: Names) -> Statement:
    instruction = node.location.instruction
    # A loop's instruction is its jump back, so its end has the comment.
    if instruction is None or isinstance(node, nodes.Loop):
        return Statement(indent + code, node)
    label = f"{instruction} {node.location.operator}"
    if isinstance(node, nodes.Note):
        label += f": {_remark(node, names)}"
    start = f"{indent + code:{_COMMENT_COLUMN - 1}} " if code else indent
    return Statement(f"{start}/* {label} */", node, instruction)


def _code(node: Node, names: Names) -> str:
    match node:
        case nodes.Loop():
            return _for(node.counter.name, node.counter.trips) + "{"
        case nodes.Branch():
            return f"if ({_condition(node, names)}) {{"
        case nodes.RingSlot():
            head = names.expression(Pointer(node.head, item=True))
            place = f"ring_slot({head}, {node.number}, {node.counter.trips})"
            return f"int {node.counter.name} = {place};"
        case nodes.Else():
            return "} else {"
        case nodes.End():
            return "}"
        case nodes.Op():
            results = ", ".join(_operand(each, names) for each in node.results)
            operands = [_operand(each, names) for each in node.operands]
            operands += [f"{name}={value}" for name, value in node.options.items()]
            return f"{results} = {node.name}({', '.join(operands)})"
        case nodes.FunctionCall():
            return _call(node, names)
    return ""


def _both_arms_code(node: Node, names: Names) -> str:
    if isinstance(node, nodes.Branch):
        return f"if (take_arm_anyway({_condition(node, names)})) {{"
    if isinstance(node, nodes.Else):
        return "} if (take_arm_anyway(true)) {"
    return _code(node, names)


def _condition(branch: nodes.Branch, names: Names) -> str:
    return names.expression(Pointer(branch.condition, item=True))


def _for(name: str, count: int) -> str:
    return f"for (int {name} = 0; {name} < {count}; {name}++) "


def _call(call: nodes.FunctionCall, names: Names) -> str:
    arguments = [names.expression(argument) for argument in call.arguments]
    if call.is_check:
        return f"if ({call.kernel}({', '.join(arguments)})) return 1;"
    loops = "".join(_for(loop_variable(n), trips) for n, trips in enumerate(call.loops))
    returns_result = call.pointers[0].item
    if returns_result:
        result, *others = arguments
        return f"{loops}{result} = {call.kernel}({', '.join(others)});"
    return f"{loops}{call.kernel}({', '.join(arguments)});"


def _operand(operand: Any, names: Names) -> str:
    """An operator's operand with its type, such as ``t7: float32[1, 8]``."""
    if not isinstance(operand, Tensor):
        return str(operand)
    text = f"{names.expression(Pointer(operand))}: "
    text += f"{_storage(operand.buffer)}{list(operand.shape)}"
    return text if operand.is_dense else f"{text} strides {list(operand.strides)}"


def _storage(buffer: Buffer) -> str:
    if buffer.packed:
        return f"packed {buffer.packed}"
    return f"scaled {buffer.dtype}" if buffer.scales else buffer.dtype


def _remark(note: nodes.Note, names: Names) -> str:
    """Why an instruction needs no code."""
    if not note.views:
        return note.text
    stored = [view for view in note.views if view.size and view.buffer in names]
    places = ", ".join(names.expression(Pointer(view)) for view in stored)
    if all(view.is_constant for view in note.views):
        return f"done ahead, in {places}" if places else "done ahead"
    return f"read in place, at {places}" if places else "nothing to copy"
