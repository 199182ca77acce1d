"""What can be said from a .pte alone, without torch and without running it."""

from optrail._graph import instruction_owners
from optrail._graph.stages import Call, Delegate, Origin, Stage
from optrail._inspect.findings import pte_hazards
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import ordered
from optrail._inspect.findings.report import Report
from optrail._pte.program import Pte


def report_on(
    pte: Pte, target: str, libraries: Libraries, graph: Stage | None = None
) -> Report:
    """Check a file's kernels and hazards.

    ``graph`` is the graph that the file was written from, if there is a model.
    """
    stage = _stage(pte, graph)
    kernels, findings = libraries.check(pte, stage)
    findings += pte_hazards.of_loading(pte)
    findings += pte_hazards.of_quantization(pte, stage)
    findings += pte_hazards.of_kernels(pte, kernels, stage.origins)
    if graph is None:
        for method in pte.methods:
            findings += pte_hazards.of_method(method)
    return Report(
        target,
        stages=(stage,),
        findings=ordered(findings),
        kernel_lists=libraries.names,
        kernels=kernels,
        methods=tuple(method.name for method in pte.methods),
        pte_bytes=pte.size,
    )


def _stage(pte: Pte, graph: Stage | None) -> Stage:
    """The file's kernel calls as a stage, with origins from the graph, if given."""
    calls = []
    for method in pte.methods:
        graph_calls = instruction_owners.owners(graph, method) if graph else {}
        for index, instruction in enumerate(method.body.instructions):
            if instruction.kind != "kernel":
                continue
            origin = graph_calls[index].origin if index in graph_calls else Origin()
            call = Call(
                str(index), instruction.target, origin=origin, scope=method.name
            )
            calls.append(call)
    if graph:
        delegates = graph.delegates
    else:
        backends = [name for method in pte.methods for name in method.delegates]
        delegates = tuple(Delegate(backend) for backend in backends)
    return Stage("ExecuTorch", tuple(calls), delegates)
