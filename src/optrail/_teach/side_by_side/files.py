"""The panes from the file on: its instructions, their kernels' entries, and the C."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from optrail._base import opnames
from optrail._base.errors import InputError
from optrail._display.panes import Line
from optrail._display.values import Tag
from optrail._kernels.kernel_lists import KernelList
from optrail._pte.listing import instruction_text
from optrail._pte.program import Pte
from optrail._teach.side_by_side.sheet import Sheet

MISSING = Tag("MISSING", "#e5484d")
#: An instruction: its method's name and its index there.
Address = tuple[str, int]


class Kernels(NamedTuple):
    """What a build links."""

    lists: Sequence[KernelList]
    #: Operators that a report found no kernel for, perhaps only for their dtypes.
    missing: Collection[str] = ()


def add_file(
    sheet: Sheet, pte: Pte, kernels: Kernels, parents: Mapping[Address, tuple[int, ...]]
) -> None:
    methods = [method for method in pte.methods if method.instruction_count]
    callers: dict[str, list[Address]] = defaultdict(list)
    for method in methods:
        for index, instruction in enumerate(method.body.instructions):
            address = (method.name, index)
            labels = (*[f"{method.name}:"] * (len(methods) > 1), str(index))
            text, made_from = instruction_text(instruction), parents.get(address, ())
            sheet.add("pte", address, Line(text, labels, parents=made_from))
            if instruction.kind == "kernel":
                callers[instruction.target].append(address)
    for operator in sorted(callers):
        label, function = _entry(operator, kernels)
        members = sheet.find("pte", callers[operator])
        line = Line(opnames.short(operator), (label,), function, members=members)
        sheet.add("yaml", operator, line)
    lists = ", ".join(each.name for each in kernels.lists) or "no list"
    sheet.notes |= {
        "pte": "to_executorch()" if methods else "The file has no instruction.",
        "yaml": lists if callers else "It calls no kernel.",
        "c": _add_c(sheet, pte),
    }


def _entry(operator: str, kernels: Kernels) -> tuple[str, str]:
    if opnames.is_primitive(operator):
        return "built in", ""
    for each in kernels.lists:
        if entry := each.get(operator):
            where = f"{each.name}, " * (len(kernels.lists) > 1) + f"line {entry.line}"
            where = where if entry.line else each.name  # Plain C's list is no file.
            if operator in kernels.missing:
                return MISSING, f"{where} is for other arguments"
            return where, entry.function
    return MISSING, "no entry"


def _add_c(sheet: Sheet, pte: Pte) -> str:
    """Returns the pane's note."""
    # Late, so that importing `optrail.guide` does not load numpy and every kernel.
    from optrail._compiler.backend import translate
    from optrail._target.interface import method_to_run

    if not pte.storage.data:
        return "There is none: the file has changed or gone since it was inspected."
    try:
        written = translate(pte).lines
    except InputError as refusal:
        return f"There is none: {refusal}."
    method = method_to_run(pte).name
    for index, lines in written.items():
        if code := re.sub(" +", " ", lines):
            statement, opening, comment = code.rpartition(" /*")
            text, aside = (statement, opening[1:] + comment) if opening else (code, "")
            parents = sheet.find("pte", [(method, index)])
            sheet.add("c", index, Line(text, aside=aside, parents=parents))
    return "optrail fit --runtime c" if written else "There is nothing to compute."
