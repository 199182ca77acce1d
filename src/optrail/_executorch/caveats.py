"""What makes a budget's figures less sure, and what they take for granted."""

from collections.abc import Iterable, Iterator, Sequence

from optrail._base import opnames, versions
from optrail._executorch import instructions, measured
from optrail._executorch.budget import Caveat
from optrail._executorch.measured import RELEASE
from optrail._kernels.libraries import needs_of
from optrail._pte import control
from optrail._pte.program import Method, Pte


def _each(figures: str, status: str, reason: str) -> Iterator[Caveat]:
    for name in figures.split():
        figure = name if name == "instructions" else f"{name}_bytes"
        yield Caveat(figure, status, reason)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))


def caveats(
    pte: Pte, methods: list[Method], timed: Method, unbounded: Sequence[str]
) -> Iterator[Caveat]:
    if backends := _listed(name for m in methods for name in m.delegates):
        reason = f"a delegate ({backends}) takes what the file does not record"
        figures = "method_allocator temp code instructions"
        yield from _each(figures, "lower bound", reason)
    yield from _of_kernels(pte, methods, timed)
    values = [value for method in methods for value in method._values]
    if any(v.unbounded for v in values) or any(m.name in unbounded for m in methods):
        reason = (
            "a dimension is unbounded, so it is counted at the size of the example "
            "input; export it with a `max`"
        )
        yield from _each("planned instructions", "lower bound", reason)
    if control.has_unknown_loop(timed):
        reason = "the file does not say how often a loop runs, so it is counted once"
        yield from _each("instructions", "lower bound", reason)
    if any(value.external for value in values):
        reason = "weights are in a separate .ptd file"
        yield from _each("pte", "lower bound", reason)
        yield from _each("method_allocator", "unverified", reason)
    if sum(len(m.arenas) > 1 for m in methods) > 1:
        reason = "an arena that methods share is counted for each"
        yield from _each("planned", "upper bound", reason)
    version, checked = versions.installed("executorch"), versions.TRIED["executorch"]
    if version not in checked:
        reason = f"checked against ExecuTorch {', '.join(checked)}, not {version}"
        yield from _each("method_allocator temp registry", "unverified", reason)


def _of_kernels(pte: Pte, methods: list[Method], timed: Method) -> Iterator[Caveat]:
    portable = needs_of(pte.operators).portable
    others = {n for n in pte.operators if not opnames.is_primitive(n)} - set(portable)
    if called := _listed(n for m in methods for n in m.operators if n in others):
        reason = f"kernels outside the portable library may allocate: {called}"
        yield from _each("temp", "unverified", reason)
    if others:
        reason = "kernels outside the portable library were not measured"
        yield from _each("code instructions", "lower bound", reason)
    if newer := [name for name in portable if not measured.is_measured(name)]:
        reason = f"newer than ExecuTorch {RELEASE}, so not measured: {_listed(newer)}"
        yield from _each("temp code instructions", "unverified", reason)
    if guessed := _listed(
        instruction.target
        for instruction in timed._instructions
        if measured.is_measured(instruction.target)
        and not instructions.price(timed, instruction).measured
    ):
        reason = f"timed as the nearest float32 kernel that was measured: {guessed}"
        yield from _each("instructions", "unverified", reason)


def assumptions(methods: list[Method], timed: Method) -> Iterator[str]:
    inputs = (m._values[index] for m in methods for index in m._inputs)
    if shapes := _listed(str(value.shape) for value in inputs if value.dynamic):
        yield (
            f"Dynamic inputs count at the largest shape in the file: {shapes}. For a "
            "dimension that was left unbounded, that is only the example's size."
        )
    if any(isinstance(r, control.Branch) for r in control.regions(timed).values()):
        yield "Each `cond` counts its costlier branch."
    if len(methods) > 1:
        yield f"The instructions are those of `{timed.name}`."
