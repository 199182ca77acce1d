"""What makes a budget's figures less sure, and what they take for granted."""

from collections.abc import Iterable, Iterator, Sequence

from optrail._base import opnames, versions
from optrail._executorch import instructions, measured
from optrail._executorch.budget import Caveat
from optrail._executorch.measured import RELEASE
from optrail._kernels.libraries import needs_of
from optrail._pte import control
from optrail._pte.program import Method, Pte


def _on(figures: Iterable[str], status: str, reason: str) -> list[Caveat]:
    """The same caveat on each of several figures."""
    return [Caveat(figure, status, reason) for figure in figures]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))


def caveats(
    pte: Pte, methods: list[Method], timed: Method, unbounded: Sequence[str]
) -> Iterator[Caveat]:
    """Every reason why a figure for these methods is less sure than usual.

    ``unbounded`` names the methods that are known to have an unbounded dimension.
    """
    backends = [name for method in methods for name in method.delegates]
    if backends:
        yield from _on(
            ["method_allocator_bytes", "temp_bytes", "code_bytes", "instructions"],
            "lower bound",
            f"a delegate ({_listed(backends)}) takes what the file does not record",
        )
    yield from _about_kernels(pte, methods, timed)
    values = [value for method in methods for value in method.body.values]
    is_marked_unbounded = any(value.unbounded for value in values)
    if is_marked_unbounded or any(method.name in unbounded for method in methods):
        reason = (
            "a dimension is unbounded, so it is counted at the size of the example "
            "input; export it with a `max`"
        )
        yield from _on(["planned_bytes", "instructions"], "lower bound", reason)
    if control.has_unknown_loop(timed):
        reason = "the file does not say how often a loop runs, so it is counted once"
        yield Caveat("instructions", "lower bound", reason)
    if any(value.external for value in values):
        reason = "weights are in a separate .ptd file"
        yield Caveat("pte_bytes", "lower bound", reason)
        yield Caveat("method_allocator_bytes", "unverified", reason)
    may_share_an_arena = [method for method in methods if len(method.arenas) > 1]
    if len(may_share_an_arena) > 1:
        reason = "an arena that methods share is counted for each"
        yield Caveat("planned_bytes", "upper bound", reason)
    version, checked = versions.installed("executorch"), versions.TRIED["executorch"]
    if version not in checked:
        yield from _on(
            ["method_allocator_bytes", "temp_bytes", "registry_bytes"],
            "unverified",
            f"checked against ExecuTorch {', '.join(checked)}, not {version}",
        )


def _about_kernels(pte: Pte, methods: list[Method], timed: Method) -> Iterator[Caveat]:
    """The caveats for kernels that were not measured, or not as they are used here."""
    portable = needs_of(pte.operators).portable
    not_portable = {
        name
        for name in pte.operators
        if name not in portable and not opnames.is_primitive(name)
    }
    in_methods = {name for method in methods for name in method.operators}
    if called := _listed(not_portable & in_methods):
        reason = f"kernels outside the portable library may allocate: {called}"
        yield Caveat("temp_bytes", "unverified", reason)
    if not_portable:
        reason = "kernels outside the portable library were not measured"
        yield from _on(["code_bytes", "instructions"], "lower bound", reason)
    newer = [name for name in portable if not measured.is_measured(name)]
    if newer:
        yield from _on(
            ["temp_bytes", "code_bytes", "instructions"],
            "unverified",
            f"newer than ExecuTorch {RELEASE}, so not measured: {_listed(newer)}",
        )
    guessed = _listed(
        instruction.target
        for instruction in timed.body.instructions
        if measured.is_measured(instruction.target)
        and not instructions.price(timed, instruction).measured
    )
    if guessed:
        reason = f"timed as the nearest float32 kernel that was measured: {guessed}"
        yield Caveat("instructions", "unverified", reason)


def assumptions(methods: list[Method], timed: Method) -> Iterator[str]:
    """Sentences on what the figures take for granted."""
    inputs = [
        method.body.values[index] for method in methods for index in method.body.inputs
    ]
    if shapes := _listed(str(value.shape) for value in inputs if value.dynamic):
        yield (
            f"Dynamic inputs count at the largest shape in the file: {shapes}. For a "
            "dimension that was left unbounded, that is only the example's size."
        )
    regions = control.regions(timed).values()
    if any(isinstance(region, control.BranchRegion) for region in regions):
        yield "Each `cond` counts its costlier branch."
    if len(methods) > 1:
        yield f"The instructions are those of `{timed.name}`."
