"""The layout of a budget: the verdict, the parts, the two builds, and what to do."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING

from optrail._display.blocks import Block, Paragraph, Table
from optrail._display.json import document, pick
from optrail._executorch.measured import CODE_MARGIN, INSTRUCTION_MARGIN, LEVELS
from optrail._executorch.memory import LAYOUT_32_BIT
from optrail._target import timing

if TYPE_CHECKING:
    from optrail._executorch.budget import Budget

#: Without selective build, the registry has room for 2,000 kernels.
DEFAULT_REGISTRY_BYTES = 2000 * LAYOUT_32_BIT.kernel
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

_PLAIN_JSON_KEYS = """
    pte_bytes weight_bytes program_bytes planned_bytes method_allocator_bytes temp_bytes
    pool_bytes registry_bytes ram_bytes unplanned_bytes static_bytes stack_bytes
    total_ram_bytes code_bytes total_flash_bytes instructions cycles estimated_for
    optimization ram flash fits
"""


def ram_parts(budget: Budget) -> Counter[str]:
    """The bytes of each part of the RAM, by the name of the budget's field."""
    parts = Counter({figure: getattr(budget, figure) for figure in _RAM})
    if not budget.unplanned_bytes:
        del parts["unplanned_bytes"]
    return parts


def flash_parts(budget: Budget) -> Counter[str]:
    """The bytes of each part of the flash, in the build that is judged."""
    return Counter(
        weight_bytes=budget.weight_bytes,
        program_bytes=budget.program_bytes,
        code_bytes=budget.code_bytes[budget.optimization],
    )


def budget_blocks(budget: Budget) -> list[Block]:
    level = f"-{budget.optimization}"
    ram, flash = ram_parts(budget), flash_parts(budget)
    ram_summary = _summary("RAM", ram, budget.ram)
    flash_summary = _summary(f"Flash at {level}", flash, budget.flash)
    verdict, tone = _verdict(budget)
    blocks: list[Block] = [Paragraph(f"{ram_summary} {flash_summary}", verdict, tone)]
    if budget.timing:
        blocks.append(timing.timing_paragraph(budget.timing, f" at {level}"))
    blocks += [Paragraph(text, "Next:", "note") for text in budget.advice]
    blocks += [
        _parts_table(budget, {"RAM": ram, "Flash": flash}),
        _builds_table(budget),
    ]
    if len(budget.methods) > 1:
        blocks.append(_methods_table(budget))
    # One reason may concern several figures, and is given once.
    reasons = [(caveat.status, caveat.reason) for caveat in budget.caveats]
    for status, reason in dict.fromkeys(reasons):
        blocks.append(Paragraph(f"{reason}.", f"{status.capitalize()}:", "warning"))
    closing = (
        *budget.assumptions,
        f"The estimates come from ExecuTorch {budget.estimated_for} on an emulator; "
        f"allow {CODE_MARGIN:.0%} on code and {INSTRUCTION_MARGIN:.0%} on "
        "time. They assume the FPU, and a selective build, which links only this "
        "model's kernels. In a build with all kernels, the registry alone takes "
        f"{DEFAULT_REGISTRY_BYTES:,} bytes. Your application is not counted.",
    )
    return [*blocks, Paragraph(" ".join(closing))]


def _summary(memory: str, parts: dict[str, int], limit: int | None) -> str:
    """A sentence on one memory: its total, its limit and its largest part."""
    total = sum(parts.values())
    text = f"{memory}: about {total:,} bytes"
    if limit is not None and total > limit:
        text += f" of {limit:,} ({total - limit:,} over)"
    elif limit is not None:
        text += f" of {limit:,} ({limit - total:,} to spare)"
    largest = max(parts, key=lambda figure: parts[figure])
    return f"{text}, {parts[largest] / total:.0%} of it the {_LABELS[largest].lower()}."


def _parts_table(budget: Budget, memories: dict[str, Counter[str]]) -> Table:
    status = dict.fromkeys(_ESTIMATES, "estimate")
    for caveat in reversed(budget.caveats):  # A figure's first caveat counts.
        status[caveat.figure] = caveat.status
    status["weight_bytes"] = status.get("pte_bytes", "exact")
    rows = [
        (memory, _LABELS[figure], size, status.get(figure, "exact"))
        for memory, parts in memories.items()
        for figure, size in parts.items()
    ]
    return Table(("Memory", "Part", "Bytes", "Figure"), rows)


def _builds_table(budget: Budget) -> Table:
    rows = [
        (
            f"-{level}",
            budget.code_bytes[level],
            budget.total_flash_bytes[level],
            budget.cycles[level],
            budget.instructions[level],
        )
        for level in LEVELS
    ]
    headers = ("Build", "Code", "Flash", "Estimated cycles", "Arm instructions")
    return Table(headers, rows, "Estimates for each build, and one call")


def _methods_table(budget: Budget) -> Table:
    headers = ("Method", "Planned arena", "Method allocator", "Temporary memory")
    rows = [
        (each.name, each.planned_bytes, each.method_allocator_bytes, each.temp_bytes)
        for each in budget.methods
    ]
    return Table(headers, rows, "The totals hold all methods at once")


def _verdict(budget: Budget) -> tuple[str, str]:
    """The words that open the report, and their tone."""
    if budget.fits is None:
        return "What it needs on a Cortex-M4.", "note"
    if not budget.fits:
        return "Does not fit.", "error"
    if _is_in_doubt(budget):
        return "May fit.", "warning"
    return "Fits.", "ok"


def _is_in_doubt(budget: Budget) -> bool:
    """Whether a caveat, or an estimate's margin, could turn a fit into a miss."""
    timed = budget.timing
    may_be_higher = {
        caveat.figure for caveat in budget.caveats if caveat.status != "upper bound"
    }
    has_deadline = timed is not None and timed.verdict
    if not has_deadline:
        may_be_higher.discard("instructions")
    if may_be_higher:
        return True
    smallest_build = budget.pte_bytes + budget.code_bytes["Os"] * (1 + CODE_MARGIN)
    if budget.flash is not None and smallest_build > budget.flash:
        return True
    return timed is not None and timed._is_close(INSTRUCTION_MARGIN)


def budget_json(budget: Budget) -> str:
    return document(
        {
            **pick(budget, _PLAIN_JSON_KEYS),
            "timing": timing.timing_json(budget.timing),
            "methods": [asdict(method) for method in budget.methods],
            "caveats": [asdict(caveat) for caveat in budget.caveats],
            "assumptions": budget.assumptions,
            "advice": budget.advice,
        }
    )
