"""The layout of a budget: the verdict, the parts, and what is left out."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

from optrail._budget.memory import CORTEX_M4
from optrail._display.blocks import Block, Paragraph, Table
from optrail._display.json import document, pick

if TYPE_CHECKING:
    from optrail._budget.records import Budget

DEFAULT_REGISTRY_BYTES = 2000 * CORTEX_M4.kernel
_FLASH = {"weight_bytes": "Weights", "program_bytes": "Program"}
_RAM = {
    "planned_bytes": "Planned arena",
    "method_allocator_bytes": "Method allocator",
    "temp_bytes": "Temporary memory",
    "registry_bytes": "Kernel registry",
}


def budget_blocks(budget: Budget) -> list[Block]:
    memories = (
        ("RAM", _RAM, budget.ram_bytes, budget.ram),
        ("Flash", _FLASH, budget.pte_bytes, budget.flash),
    )
    status = {caveat.figure: caveat.status for caveat in reversed(budget.caveats)}
    status["weight_bytes"] = status.get("pte_bytes", "exact")
    sentences, rows = [], []
    for memory, parts, total, limit in memories:
        sizes = {figure: getattr(budget, figure) for figure in parts}
        largest = max(sizes, key=sizes.__getitem__)
        sentence = f"{memory}: {total:,} bytes"
        if limit is not None:
            spare = f"{abs(limit - total):,} {'over' if total > limit else 'to spare'}"
            sentence += f" of {limit:,} ({spare})"
        share = sizes[largest] / total
        sentences.append(f"{sentence}, {share:.0%} of it the {parts[largest].lower()}.")
        rows += [
            (memory, parts[f], size, status.get(f, "exact"))
            for f, size in sizes.items()
        ]
    blocks: list[Block] = [
        Paragraph(" ".join(sentences), *_verdict(budget)),
        Table(("Memory", "Part", "Bytes", "Figure"), rows),
    ]
    if len(budget.methods) > 1:
        methods = [
            (m.name, m.planned_bytes, m.method_allocator_bytes, m.temp_bytes)
            for m in budget.methods
        ]
        headers = ("Method", *list(_RAM.values())[:3])
        blocks.append(Table(headers, methods, "The totals hold all methods at once"))
    for label, reason in dict.fromkeys((c.status, c.reason) for c in budget.caveats):
        blocks.append(Paragraph(f"{reason}.", f"{label.capitalize()}:", "warning"))
    blocks.append(
        Paragraph(
            "Not counted: kernel and runtime code, the stack, and your "
            "application. The "
            "registry is that of a selective build; otherwise it takes "
            f"{DEFAULT_REGISTRY_BYTES:,} bytes."
        )
    )
    return blocks


def _verdict(budget: Budget) -> tuple[str, str]:
    if budget.fits is None:
        return "On a Cortex-M4.", "note"
    if not budget.fits:
        return "Does not fit.", "error"
    if any(caveat.status != "upper bound" for caveat in budget.caveats):
        return "May fit.", "warning"
    return "Fits.", "ok"


def budget_json(budget: Budget) -> str:
    return document(
        pick(budget, "pte_bytes weight_bytes program_bytes planned_bytes")
        | pick(budget, "method_allocator_bytes temp_bytes pool_bytes registry_bytes")
        | pick(budget, "ram_bytes ram flash fits")
        | {"methods": list(map(asdict, budget.methods))}
        | {"caveats": list(map(asdict, budget.caveats))}
    )
