"""What can be said from a .pte alone, without torch and without running it."""

from collections import Counter
from collections.abc import Iterator

from optrail._base import opnames
from optrail._graph.records import Call, Delegate, Stage
from optrail._pte.records import Method, Pte
from optrail._report.advice import finding
from optrail._report.coverage import Libraries
from optrail._report.records import Finding, Report

#: From here on, unrolling takes over half of a 64 KB part.
MANY_STEPS = 16
_MATRIX_PRODUCTS = {"aten::addmm", "aten::mm", "aten::permute_copy", "aten::linear"}


def report_on(pte: Pte, target: str, libraries: Libraries) -> Report:
    kernels = {name: libraries.providers(name) for name in pte.operators}
    findings = [libraries.missing(name, ()) for name in kernels if not kernels[name]]
    for method in pte.methods:
        findings += _hazards(method)
    return Report(
        target,
        (stage_of(pte),),
        tuple(dict.fromkeys(findings)),
        libraries.names,
        kernels,
        tuple(method.name for method in pte.methods),
        pte.size,
    )


def stage_of(pte: Pte) -> Stage:
    calls = tuple(
        Call(str(index), instruction.target, scope=method.name)
        for method in pte.methods
        for index, instruction in enumerate(method._instructions)
        if instruction.kind == "kernel"
    )
    delegates = tuple(Delegate(name) for m in pte.methods for name in m.delegates)
    return Stage("ExecuTorch", calls, delegates)


def _hazards(method: Method) -> Iterator[Finding]:
    values, calls = method._values, method._instructions
    if "aten::native_dropout.out" in method.operators:
        yield finding("training-mode", layers="dropout")
    written = (
        c.arguments[0] for c in calls if c.target == "aten::copy_" and c.arguments
    )
    if any(not values[i].data_index and i not in method._inputs for i in written):
        yield finding(
            "uninitialised-state",
            buffers=f"the state that `{method.name}` keeps",
            patterns='["buffer_name"]',
        )
    # The file has no layers, but every unrolled step reads the same weight matrix.
    reads = Counter(
        (call.target, index)
        for call in calls
        if opnames.base(call.target) in _MATRIX_PRODUCTS
        for index in {
            values[i].data_index
            for i in call.arguments
            if values[i].length == 2 and values[i].data_index
        }
    )
    if (steps := max(reads.values(), default=0)) >= MANY_STEPS:
        what = f"Judging by a reused weight, a layer of `{method.name}`"
        yield finding("unrolled", what=what, steps=steps)
