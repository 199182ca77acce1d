"""The layout of an answer from `why`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from optrail._display.blocks import Block, Paragraph, Table
from optrail._display.json import document, pick
from optrail._display.values import code_list
from optrail._kernels import kernel_lists

if TYPE_CHECKING:
    from optrail._operators.facts import OperatorFacts
    from optrail._operators.records import Explanation


def why_blocks(answers: "list[Explanation]") -> list[Block]:
    blocks = [block for answer in answers for block in _answer_blocks(answer)]
    read = answers[0].kernel_lists
    if unread := ", ".join(
        name for name in kernel_lists.IN_CHECKOUT if name not in read
    ):
        note = f"Lists not read: {unread}. For those, {kernel_lists.HOW_TO_GET}."
        blocks.append(Paragraph(note))
    return blocks


def _answer_blocks(answer: "Explanation") -> list[Block]:
    if not answer.found:
        text = f"{answer.query[:200]!r}."
        if answer.suggestions:
            text += f" Did you mean {code_list(answer.suggestions)}?"
        return [Paragraph(text, "No such operator:", "error")]
    lead = min(
        answer.overloads,
        key=lambda f: (not f.core, not f.name.endswith((".default", ".input"))),
    )
    rows = [
        (
            f"`{facts.name.removeprefix('aten::')}`",
            facts.core,
            facts.composite,
            facts.decomposed,
            "itself" if facts.out_variant == facts.name else _code(facts.out_variant),
            ", ".join(facts.lists) or None,
        )
        for facts in answer.overloads
    ]
    headers = ("Overload", "Core", "Composite", "Decomposed", "Out variant", "Lists")
    return [Paragraph(_story(lead), f"`{lead.name}`", "note"), Table(headers, rows)]


def _code(name: str | None) -> str | None:
    return name and f"`{name.removeprefix('aten::')}`"


def _story(facts: "OperatorFacts") -> str:
    if "built in" in facts.lists:
        return "is built into every runtime, so no kernel list needs to have it."
    listed = (
        f"is listed in: {', '.join(facts.lists)}."
        if facts.lists
        else "is in no list that was read."
    )
    if facts.out_variant == facts.name:
        of = f" of `{facts.out_variant_of}`" if facts.out_variant_of else ""
        return f"is the out variant{of}, the name that a `.pte` uses. It {listed}"
    if facts.decomposed:
        return (
            "is decomposed into simpler operators before any kernel is chosen, so it "
            "needs no kernel of its own. `optrail inspect` shows what it becomes."
        )
    story = (
        "is Core ATen." if facts.core else "is not Core ATen, and is not decomposed."
    )
    if facts.out_variant:
        return f"{story} A `.pte` calls it as `{facts.out_variant}`, which {listed}"
    return f"{story} It {listed}" if facts.lists else f"{story} It has no out variant."


def why_json(answers: "Sequence[Explanation]") -> str:
    return document(
        {
            "operators": [
                pick(answer, "query found core suggestions kernel_lists")
                | {"overloads": list(map(asdict, answer.overloads))}
                for answer in answers
            ]
        }
    )
