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

_PLAIN_C = "`optrail fit --runtime c` writes the file as plain C"
_ON_THE_MODEL = "Run `optrail fit` on the model itself"


def advice(budget: Budget, pte: Pte, timed: Method) -> tuple[str, ...]:
    if budget.fits is not False:
        return ()
    # Late, since a budget that fits needs neither numpy nor the compiler.
    from optrail._compiler.backend import refusals

    level, as_c = budget.optimization, not refusals(pte)
    said = {
        "ram": _for_ram(ram_parts(budget).most_common(1)[0][0], pte, as_c),
        "flash": _for_flash(flash_parts(budget).most_common(1)[0][0], pte, level, as_c),
        "time": _for_time(timed, level, as_c),
    }
    return tuple(dict.fromkeys(said[k] for k, ok in budget._within.items() if not ok))


def _way_out(as_c: bool, otherwise: str) -> str:
    if as_c:
        return f"{_PLAIN_C}, with no runtime, and reports what that takes."
    return f"{otherwise}, and see what `optrail fit` makes of the model."


def _for_unrolling(pte: Pte) -> str:
    count = sum(method.instruction_count for method in pte.methods)
    return (
        f"The program and the method allocator grow with the file's {count:,} "
        f"instructions. {_ON_THE_MODEL}: it keeps recurrent layers as loops."
    )


def _repeats_a_step(pte: Pte) -> bool:
    return max(map(unrolled_steps, pte.methods)) > 3


def _for_ram(part: str, pte: Pte, as_c: bool) -> str:
    if part == "method_allocator_bytes" and _repeats_a_step(pte):
        return _for_unrolling(pte)
    if part == "unplanned_bytes":
        return (
            "The inputs, outputs and state outside the arena take the most RAM. Pass "
            "less in each call, and see what `optrail fit` makes of that."
        )
    if part == "planned_bytes":
        planned = [v for m in pte.methods for v in m._values if v.arena]
        largest = max((value.nbytes for value in planned), default=0)
        return (
            f"The arena's largest tensor takes {largest:,} bytes. {_ON_THE_MODEL}: it "
            "keeps copies of weights out of RAM. Beyond that, shorten the input."
        )
    if part == "temp_bytes":
        return (
            "`topk` takes 16 bytes for each element along its axis. Shorten the axis."
        )
    return f"Most of the RAM is the runtime's. {_way_out(as_c, 'Use fewer layers')}"


def _for_flash(part: str, pte: Pte, level: str, as_c: bool) -> str:
    if part == "weight_bytes":
        if not as_c:
            return "Weights take the most flash. Narrow the layers, or quantize them."
        return (
            f"Weights take the most flash. {_ON_THE_MODEL} with `--weights int8`, "
            "which stores them in a quarter of the room, or narrow the layers."
        )
    if part == "program_bytes" and _repeats_a_step(pte):
        return _for_unrolling(pte)
    portable = needs_of(pte.operators).portable
    sizes = Counter({name: measured.kernel_bytes(name, level) for name in portable})
    text = "The runtime and its kernels take the most flash"
    if part == "program_bytes":
        text = "The description of the program takes the most flash"
    elif sizes:
        name, size = sizes.most_common(1)[0]
        text += f", `{opnames.short(name)}` alone about {round(size, -2):,} bytes"
    return f"{text}. {_way_out(as_c, 'Use fewer kinds of operator')}"


def _for_time(timed: Method, level: str, as_c: bool) -> str:
    spent: Counter[str] = Counter()
    counts = instructions.estimate(timed, level)
    for instruction, cost in zip(timed._instructions, counts, strict=True):
        spent[opnames.short(instruction.target or instruction.kind)] += cost.cycles
    name, count = max(spent.items(), key=lambda item: item[1], default=("", 0))
    share = f"`{name}` takes {count / max(spent.total(), 1):.0%} of the cycles."
    return f"{share} {_way_out(as_c, 'Narrow its layers')}"
