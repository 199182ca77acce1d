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
    """Sorted by operator, without plumbing."""
    groups = defaultdict(list)
    for call in stage.calls:
        groups[call.operator].append(call)
    return {name: groups[name] for name in stage.operators}


def tally(stage: Stage) -> str:
    calls = sum(opnames.is_operator(call.operator) for call in stage.calls)
    return f"{counted(calls, 'call')} of {counted(len(stage.operators), 'operator')}"


def call_line(call: Call) -> str:
    operator = call.operator.replace("::", ".")
    result = f": {call.result}" if call.result else ""
    return f"{call.name}{result} = {operator}({', '.join(call.arguments)})"


def _wrapped(line: str) -> list[str]:
    """Broken only after a comma or the call's opening bracket."""
    lines = [""]
    for piece in re.split(r"(?<=, )|(?<=\()", line):
        if len(lines[-1] + piece) > _DUMP_WIDTH and " = " in lines[0]:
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
    return Dump("\n".join(lines), f"The {stage.name} graph", "python", folded)


def operator_table(stage: Stage) -> Table:
    rows = [
        (f"`{name}`", len(calls), origin_names(calls))
        for name, calls in calls_by_operator(stage).items()
    ]
    title = f"{stage.name}: {tally(stage)}"
    return Table(("Operator", "Calls", "Came from"), rows, title)


def origin_names(calls: list[Call]) -> str:
    names = filter(opnames.is_operator, {call.origin.operator for call in calls})
    return code_list(map(opnames.short, sorted(names)))
