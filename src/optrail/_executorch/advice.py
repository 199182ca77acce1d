"""For a budget that does not fit: what dominates, and what to do next.

It names `optrail fit` and never a converter, since a file does not show which of
them would take the model that it came from.
"""

from collections import Counter

from optrail._base import opnames
from optrail._executorch import instructions, measured
from optrail._executorch.budget import Budget
from optrail._executorch.budget_report import flash_parts, ram_parts
from optrail._kernels.libraries import needs_of
from optrail._pte.dataflow import unrolled_steps
from optrail._pte.program import Method, Pte
from optrail._target.chip import Chip

_PLAIN_C = "`optrail fit` writes the file as plain C"
_ON_THE_MODEL = "Run `optrail fit` on the model itself"
#: A method that reads one weight matrix more often than this was unrolled.
_MOST_READS_WITHOUT_UNROLLING = 3


def advice(budget: Budget, pte: Pte, timed: Method, chip: Chip) -> tuple[str, ...]:
    """What to do about each limit that is exceeded. ``timed`` is the timed method."""
    if budget.fits is not False:
        return ()
    # Late, since a budget that fits needs neither numpy nor the compiler.
    from optrail._compiler.backend import refusals

    level, compiles_to_c = budget.optimization, not refusals(pte)
    by_limit = {
        "ram": _for_ram(_largest(ram_parts(budget)), pte, compiles_to_c),
        "flash": _for_flash(_largest(flash_parts(budget)), pte, level, compiles_to_c),
        "time": _for_time(timed, level, chip, compiles_to_c),
    }
    exceeded = [limit for limit, is_met in budget._within.items() if not is_met]
    return tuple(dict.fromkeys(by_limit[limit] for limit in exceeded))


def _largest(sizes: Counter[str]) -> str:
    return max(sizes, key=lambda name: sizes[name])


def _plain_c_or(compiles_to_c: bool, otherwise: str) -> str:
    """Advise plain C if the file compiles to it, and ``otherwise`` if it does not."""
    if compiles_to_c:
        return f"{_PLAIN_C}, with no runtime, and reports what that takes."
    return f"{otherwise}, and see what `optrail fit` makes of the model."


def _for_unrolling(pte: Pte) -> str:
    count = sum(method.instruction_count for method in pte.methods)
    return (
        f"The program and the method allocator grow with the file's {count:,} "
        f"instructions. {_ON_THE_MODEL}: it keeps recurrent layers as loops."
    )


def _is_unrolled(pte: Pte) -> bool:
    return max(map(unrolled_steps, pte.methods)) > _MOST_READS_WITHOUT_UNROLLING


def _for_ram(part: str, pte: Pte, compiles_to_c: bool) -> str:
    """Advice for RAM. ``part`` is the budget's field that takes the most of it."""
    if part == "method_allocator_bytes" and _is_unrolled(pte):
        return _for_unrolling(pte)
    if part == "unplanned_bytes":
        return (
            "The inputs, outputs and state outside the arena take the most RAM. Pass "
            "less in each call, and see what `optrail fit` makes of that."
        )
    if part == "planned_bytes":
        values = [value for method in pte.methods for value in method.body.values]
        largest = max((value.nbytes for value in values if value.arena), default=0)
        return (
            f"The arena's largest tensor takes {largest:,} bytes. {_ON_THE_MODEL}: it "
            "keeps copies of weights out of RAM. Beyond that, shorten the input."
        )
    if part == "temp_bytes":
        return (
            "`topk` takes 16 bytes for each element along its axis. Shorten the axis."
        )
    next_step = _plain_c_or(compiles_to_c, "Use fewer layers")
    return f"Most of the RAM is the runtime's. {next_step}"


def _for_flash(part: str, pte: Pte, level: str, compiles_to_c: bool) -> str:
    """Advice for flash. ``part`` is the budget's field that takes the most of it."""
    if part == "weight_bytes":
        if not compiles_to_c:
            return "Weights take the most flash. Narrow the layers, or quantize them."
        return (
            f"Weights take the most flash. {_ON_THE_MODEL} with `--weights int8`, "
            "which stores them in a quarter of the room, or narrow the layers."
        )
    if part == "program_bytes" and _is_unrolled(pte):
        return _for_unrolling(pte)
    portable = needs_of(pte.operators).portable
    sizes = Counter({name: measured.kernel_bytes(name, level) for name in portable})
    text = "The runtime and its kernels take the most flash"
    if part == "program_bytes":
        text = "The description of the program takes the most flash"
    elif sizes:
        name = _largest(sizes)
        rounded = round(sizes[name], -2)
        text += f", `{opnames.short(name)}` alone about {rounded:,} bytes"
    return f"{text}. {_plain_c_or(compiles_to_c, 'Use fewer kinds of operator')}"


def _for_time(timed: Method, level: str, chip: Chip, compiles_to_c: bool) -> str:
    """Advice for time, which names the operator that takes the most cycles."""
    cycles: Counter[str] = Counter()
    costs = instructions.estimate(timed, level, chip)
    for instruction, cost in zip(timed.body.instructions, costs, strict=True):
        cycles[opnames.short(instruction.target or instruction.kind)] += cost.cycles
    slowest = _largest(cycles) if cycles else ""
    share = cycles[slowest] / max(cycles.total(), 1)
    next_step = _plain_c_or(compiles_to_c, "Narrow its layers")
    return f"`{slowest}` takes {share:.0%} of the cycles. {next_step}"
