"""The panes from the file on: its instructions, their kernels' entries, and the C."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from optrail._base import opnames
from optrail._base.errors import InputError
from optrail._display.panes import Line
from optrail._display.values import Tag
from optrail._kernels.kernel_lists import KernelList
from optrail._pte.listing import instruction_text
from optrail._pte.program import Method, Pte
from optrail._teach.side_by_side.sheet import Sheet

MISSING = Tag("MISSING", "#e5484d")
#: An instruction: its method's name and its index there.
Address = tuple[str, int]


class Kernels(NamedTuple):
    """What a build links."""

    lists: Sequence[KernelList]
    #: Operators that a report found no kernel for, perhaps only for their dtypes.
    missing: Collection[str] = ()


def add_pte(
    sheet: Sheet, pte: Pte, kernels: Kernels, parents: Mapping[Address, tuple[int, ...]]
) -> None:
    """Fill the last three panes. ``parents`` has each instruction's lines in Edge."""
    methods = [method for method in pte.methods if method.instruction_count]
    _add_instructions(sheet, methods, parents)
    _add_entries(sheet, methods, kernels)
    _add_c(sheet, pte)


def _add_instructions(
    sheet: Sheet, methods: list[Method], parents: Mapping[Address, tuple[int, ...]]
) -> None:
    """Fill the file's pane with a line for each instruction."""
    if methods:
        sheet.notes["pte"] = "to_executorch()"
    else:
        sheet.notes["pte"] = "The file has no instruction."
    for method in methods:
        method_label = (f"{method.name}:",) if len(methods) > 1 else ()
        for index, instruction in enumerate(method.body.instructions):
            address = (method.name, index)
            line = Line(
                instruction_text(instruction),
                labels=(*method_label, str(index)),
                parents=parents.get(address, ()),
            )
            sheet.add("pte", address, line)


def _add_entries(sheet: Sheet, methods: list[Method], kernels: Kernels) -> None:
    """Fill the kernel lists' pane with a line for each operator that the file calls."""
    callers: dict[str, list[Address]] = defaultdict(list)
    for method in methods:
        for index, instruction in enumerate(method.body.instructions):
            if instruction.kind == "kernel":
                callers[instruction.target].append((method.name, index))
    if callers:
        names = [kernel_list.name for kernel_list in kernels.lists]
        sheet.notes["yaml"] = ", ".join(names) or "no list"
    else:
        sheet.notes["yaml"] = "It calls no kernel."
    for operator in sorted(callers):
        label, aside = _label_and_aside(operator, kernels)
        members = sheet.find("pte", callers[operator])
        line = Line(opnames.short(operator), (label,), aside, members=members)
        sheet.add("yaml", operator, line)


def _label_and_aside(operator: str, kernels: Kernels) -> tuple[str, str]:
    """Where an operator is listed and its C++ function; or `MISSING` and the reason."""
    if opnames.is_primitive(operator):
        return "built in", ""
    for kernel_list in kernels.lists:
        entry = kernel_list.get(operator)
        if entry is None:
            continue
        if not entry.line:  # Plain C's list is no file.
            where = kernel_list.name
        elif len(kernels.lists) > 1:
            where = f"{kernel_list.name}, line {entry.line}"
        else:
            where = f"line {entry.line}"
        if operator in kernels.missing:
            return MISSING, f"{where} is for other arguments"
        return where, entry.function
    return MISSING, "no entry"


def _add_c(sheet: Sheet, pte: Pte) -> None:
    """Fill the last pane with each instruction's plain C, or say why it is empty."""
    # Late, so that importing `optrail.guide` does not load numpy and every kernel.
    from optrail._compiler.backend import translate
    from optrail._target.interface import method_to_run

    if not pte.storage.data:
        reason = "the file has changed or gone since it was inspected"
        sheet.notes["c"] = f"There is none: {reason}."
        return
    try:
        translation = translate(pte)
    except InputError as refusal:
        sheet.notes["c"] = f"There is none: {refusal}."
        return
    written = translation.lines
    fused = _fused_into_one_call(translation.program.fused_instructions)
    sheet.notes["c"] = "optrail fit" if written else "There is nothing to compute."
    method = method_to_run(pte).name
    for index, lines in written.items():
        if lines:
            code, comment = _code_and_last_comment(re.sub(" +", " ", lines))
            parents = sheet.find("pte", [(method, index)])
            members: tuple[int, ...] = ()
            if index in fused:
                computed = [(method, number) for number in (*fused[index], index)]
                members = sheet.find("pte", computed)
            line = Line(code, aside=comment, parents=parents, members=members)
            sheet.add("c", index, line)


def _fused_into_one_call(fused: Mapping[int, set[int]]) -> dict[int, list[int]]:
    """For each fused call, the instructions that no other call computes too.

    A product for all time steps is left out, or each step would light every call.
    """
    callers = Counter(number for numbers in fused.values() for number in numbers)
    return {
        call: sorted(number for number in numbers if callers[number] == 1)
        for call, numbers in fused.items()
    }


def _code_and_last_comment(c_text: str) -> tuple[str, str]:
    """Split C before its last comment. The second part is empty if there is none."""
    if " /*" not in c_text:
        return c_text, ""
    code, _, comment = c_text.rpartition(" /*")
    return code, f"/*{comment}"
