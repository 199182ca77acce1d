"""The layout of a budget: the verdict, the parts, the two builds, and what to do."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING

from optrail._display.blocks import Block, Paragraph, Table
from optrail._display.json import document, pick
from optrail._executorch.measured import CODE_MARGIN, INSTRUCTION_MARGIN, LEVELS
from optrail._executorch.memory import CORTEX_M4
from optrail._target import timing

if TYPE_CHECKING:
    from optrail._executorch.budget import Budget

DEFAULT_REGISTRY_BYTES = 2000 * CORTEX_M4.kernel
_FLASH = {"weight_bytes": "Weights", "program_bytes": "Program", "code_bytes": "Code"}
_RAM = {
    "planned_bytes": "Planned arena",
    "method_allocator_bytes": "Method allocator",
    "temp_bytes": "Temporary memory",
    "registry_bytes": "Kernel registry",
    "unplanned_bytes": "Unplanned tensors",
    "static_bytes": "Static data",
    "stack_bytes": "Stack",
}
_LABELS = _RAM | _FLASH
_ESTIMATES = ("static_bytes", "stack_bytes", "code_bytes")


def ram_parts(budget: Budget) -> Counter[str]:
    shown = (f for f in _RAM if f != "unplanned_bytes" or budget.unplanned_bytes)
    return Counter({figure: getattr(budget, figure) for figure in shown})


def flash_parts(budget: Budget) -> Counter[str]:
    code = budget.code_bytes[budget.optimization]
    return Counter(pick(budget, "weight_bytes program_bytes") | {"code_bytes": code})


def budget_blocks(budget: Budget) -> list[Block]:
    level = f"-{budget.optimization}"
    ram, flash = ram_parts(budget), flash_parts(budget)
    summary = (
        f"{_summary('RAM', ram, budget.ram)} "
        f"{_summary(f'Flash at {level}', flash, budget.flash)}"
    )
    blocks: list[Block] = [Paragraph(summary, *_verdict(budget))]
    if budget.timing:
        blocks.append(timing.timing_paragraph(budget.timing, f" at {level}"))
    blocks += [Paragraph(text, "Next:", "note") for text in budget.advice]
    blocks += [_parts(budget, {"RAM": ram, "Flash": flash}), _builds(budget)]
    if len(budget.methods) > 1:
        methods = [
            (m.name, m.planned_bytes, m.method_allocator_bytes, m.temp_bytes)
            for m in budget.methods
        ]
        headers = ("Method", *list(_RAM.values())[:3])
        blocks.append(Table(headers, methods, "The totals hold all methods at once"))
    for label, reason in dict.fromkeys((c.status, c.reason) for c in budget.caveats):
        blocks.append(Paragraph(f"{reason}.", f"{label.capitalize()}:", "warning"))
    closing = (
        *budget.assumptions,
        f"The estimates come from ExecuTorch {budget.estimated_for} on an emulator; "
        f"allow {CODE_MARGIN:.0%} on code and {INSTRUCTION_MARGIN:.0%} on "
        "time. They are for a build that uses the FPU, and a selective one: any other "
        f"links every kernel, and its registry takes {DEFAULT_REGISTRY_BYTES:,} bytes. "
        "Your application is not counted.",
    )
    return [*blocks, Paragraph(" ".join(closing))]


def _summary(memory: str, parts: dict[str, int], limit: int | None) -> str:
    total, largest = sum(parts.values()), max(parts, key=parts.__getitem__)
    text = f"{memory}: about {total:,} bytes"
    if limit is not None:
        spare = f"{abs(limit - total):,} {'over' if total > limit else 'to spare'}"
        text += f" of {limit:,} ({spare})"
    return f"{text}, {parts[largest] / total:.0%} of it the {_LABELS[largest].lower()}."


def _parts(budget: Budget, memories: dict[str, Counter[str]]) -> Table:
    status = dict.fromkeys(_ESTIMATES, "estimate")
    status |= {caveat.figure: caveat.status for caveat in reversed(budget.caveats)}
    status["weight_bytes"] = status.get("pte_bytes", "exact")
    rows = [
        (memory, _LABELS[figure], size, status.get(figure, "exact"))
        for memory, parts in memories.items()
        for figure, size in parts.items()
    ]
    return Table(("Memory", "Part", "Bytes", "Figure"), rows)


def _builds(budget: Budget) -> Table:
    sizes = budget.code_bytes, budget.total_flash_bytes
    figures = *sizes, budget.cycles, budget.instructions
    rows = [(f"-{level}", *(each[level] for each in figures)) for level in LEVELS]
    headers = ("Build", "Code", "Flash", "Cycles (modelled)", "Instructions")
    return Table(headers, rows, "Estimates for each build, and one call")


def _verdict(budget: Budget) -> tuple[str, str]:
    if budget.fits is None:
        return "On a Cortex-M4.", "note"
    if not budget.fits:
        return "Does not fit.", "error"
    return ("May fit.", "warning") if _is_in_doubt(budget) else ("Fits.", "ok")


def _is_in_doubt(budget: Budget) -> bool:
    doubted = {c.figure for c in budget.caveats if c.status != "upper bound"}
    timed = budget.timing
    if not (timed and timed.verdict):
        doubted.discard("instructions")
    least = budget.pte_bytes + budget.code_bytes["Os"] * (1 + CODE_MARGIN)
    is_close = budget.flash is not None and least > budget.flash
    return bool(doubted or is_close or (timed and timed._is_close(INSTRUCTION_MARGIN)))


def budget_json(budget: Budget) -> str:
    return document(
        pick(budget, "pte_bytes weight_bytes program_bytes planned_bytes")
        | pick(budget, "method_allocator_bytes temp_bytes pool_bytes registry_bytes")
        | pick(budget, "ram_bytes unplanned_bytes static_bytes stack_bytes")
        | pick(budget, "total_ram_bytes code_bytes total_flash_bytes instructions")
        | pick(budget, "cycles estimated_for optimization ram flash fits")
        | {"timing": timing.timing_json(budget.timing)}
        | {"methods": list(map(asdict, budget.methods))}
        | {"caveats": list(map(asdict, budget.caveats))}
        | pick(budget, "assumptions advice")
    )
