"""The contents of a .pte as tables and listings."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from optrail._base import opnames
from optrail._display.blocks import Block, Dump, Table
from optrail._display.values import counted

if TYPE_CHECKING:
    from optrail._pte.program import Instruction, Method, Pte


def operator_tables(pte: Pte) -> list[Block]:
    """For each method, a table of its operators and how often each is called."""
    blocks: list[Block] = []
    for method in pte.methods:
        calls = Counter(instruction.target for instruction in method.body.instructions)
        rows = [
            (i, f"`{name}`", calls[name]) for i, name in enumerate(method.operators)
        ]
        title = (
            f"`{method.name}`: {counted(len(rows), 'operator')}, "
            f"{counted(method.instruction_count, 'instruction')}"
        )
        blocks.append(Table(("Index", "Operator", "Calls"), rows, title))
    return blocks


def instruction_text(instruction: Instruction) -> str:
    """An instruction as a line of a listing, such as ``tanh.out(%3, %4, %4)``."""
    name = opnames.short(instruction.target) or instruction.kind
    arguments = ", ".join(f"%{index}" for index in instruction.arguments)
    if instruction.kind == "jump":
        return f"{name}({arguments}) to {instruction.destination} if false"
    return f"{name}({arguments})"


def instruction_dump(method: Method, first: int | None = None) -> Dump:
    """A method's instructions, or the ``first`` few. ``%7`` is value number 7."""
    texts = map(instruction_text, method.body.instructions[:first])
    lines = [f"{index:3}  {text}" for index, text in enumerate(texts)]
    title = f"{len(lines)} of {method.instruction_count} instructions"
    return Dump("\n".join(lines), title)
