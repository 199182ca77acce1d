"""What can be said from a .pte alone, without torch and without running it."""

from optrail._graph import emission
from optrail._graph.stages import Call, Delegate, Origin, Stage
from optrail._inspect.findings import pte_hazards
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import ordered
from optrail._inspect.findings.report import Report
from optrail._pte.program import Pte


def report_on(
    pte: Pte, target: str, libraries: Libraries, graph: Stage | None = None
) -> Report:
    """``graph`` is the one that the file was written from, if there is a model."""
    stage = _stage(pte, graph)
    kernels, findings = libraries.check(pte, stage)
    findings += pte_hazards.of_loading(pte)
    findings += pte_hazards.of_quantization(pte, stage)
    findings += pte_hazards.of_kernels(pte, kernels, stage.origins)
    for method in () if graph else pte.methods:
        findings += pte_hazards.of_method(method)
    methods = tuple(method.name for method in pte.methods)
    return Report(
        target, (stage,), ordered(findings), libraries.names, kernels, methods, pte.size
    )


def _stage(pte: Pte, graph: Stage | None) -> Stage:
    """The file's calls, which are the truth, with origins from the graph behind it."""
    calls = []
    for method in pte.methods:
        owners = emission.owners(graph, method) if graph else {}
        for index, it in enumerate(method.body.instructions):
            if it.kind == "kernel":
                origin = owners[index].origin if index in owners else Origin()
                calls.append(
                    Call(str(index), it.target, origin=origin, scope=method.name)
                )
    delegates = tuple(Delegate(name) for m in pte.methods for name in m.delegates)
    return Stage("ExecuTorch", tuple(calls), graph.delegates if graph else delegates)
