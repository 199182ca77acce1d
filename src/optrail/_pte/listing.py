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
    blocks: list[Block] = []
    for method in pte.methods:
        calls = Counter(instruction.target for instruction in method._instructions)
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
    kind, target, arguments, destination = instruction
    text = f"{opnames.short(target) or kind}({', '.join(f'%{i}' for i in arguments)})"
    return f"{text} to {destination} if false" if kind == "jump" else text


def instruction_dump(method: Method, first: int | None = None) -> Dump:
    """A method's instructions, or the ``first`` few. ``%7`` is value number 7."""
    texts = map(instruction_text, method._instructions[:first])
    lines = [f"{index:3}  {text}" for index, text in enumerate(texts)]
    title = f"{len(lines)} of {method.instruction_count} instructions"
    return Dump("\n".join(lines), title)
