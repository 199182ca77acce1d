"""Stage snapshots as dumps and tables."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING

from optrail._base import opnames
from optrail._display.blocks import Dump, Table
from optrail._display.values import code_list, counted

if TYPE_CHECKING:
    from optrail._graph.stages import Call, Stage

_DUMP_WIDTH = 88


def calls_by_operator(stage: Stage) -> dict[str, list[Call]]:
    """Each operator's calls, in the order of their names. Plumbing is left out."""
    groups = defaultdict(list)
    for call in stage.calls:
        groups[call.operator].append(call)
    return {name: groups[name] for name in stage.operators}


def tally(stage: Stage) -> str:
    """A stage's size in words, such as ``86 calls of 12 operators``."""
    calls = [call for call in stage.calls if opnames.is_operator(call.operator)]
    operators = counted(len(stage.operators), "operator")
    return f"{counted(len(calls), 'call')} of {operators}"


def call_line(call: Call) -> str:
    """A call as a line of a dump, such as ``y: f32[3] = aten.tanh.default(x)``."""
    operator = call.operator.replace("::", ".")
    result = f": {call.result}" if call.result else ""
    return f"{call.name}{result} = {operator}({', '.join(call.arguments)})"


def _wrapped(line: str) -> list[str]:
    """Wrap a call's line, breaking only after a comma or an opening bracket."""
    lines = [""]
    for piece in re.split(r"(?<=, )|(?<=\()", line):
        is_past_the_result = " = " in lines[0]  # Its shape has commas too.
        if len(lines[-1] + piece) > _DUMP_WIDTH and is_past_the_result:
            lines.append("    ")
        lines[-1] += piece
    return [line.rstrip() for line in lines]


def graph_dump(stage: Stage, *, folded: bool = False) -> Dump:
    """A stage's graph, call by call, with the type and shape of each result."""
    lines, scope = [], ""
    for call in stage.calls:
        if call.scope != scope:
            scope = call.scope
            lines.append(f"# {scope or 'forward'}")
        lines += _wrapped(call_line(call))
    is_last = stage.name == "ExecuTorch"
    title = "The graph behind the .pte file" if is_last else f"The {stage.name} graph"
    return Dump("\n".join(lines), title, "python", folded)


def operator_table(stage: Stage) -> Table:
    rows = [
        (f"`{name}`", len(calls), origin_names(calls))
        for name, calls in calls_by_operator(stage).items()
    ]
    title = f"{stage.name}: {tally(stage)}"
    return Table(("Operator", "Calls", "Came from"), rows, title)


def origin_names(calls: list[Call]) -> str:
    """The ATen operators that these calls came from, as a table's cell."""
    origins = sorted({call.origin.operator for call in calls})
    return code_list(
        opnames.short(name) for name in origins if opnames.is_operator(name)
    )
