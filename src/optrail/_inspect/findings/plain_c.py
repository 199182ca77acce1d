"""What plain C's back end says of a .pte, which is also what `fit` would say."""

from dataclasses import replace

from optrail._compiler.backend import translate
from optrail._compiler.errors import Unsupported
from optrail._compiler.translation import Translation
from optrail._graph.stages import Origin, Stage
from optrail._inspect.findings import pte_report
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import Finding, finding, ordered
from optrail._inspect.findings.report import Report
from optrail._pte.program import Pte


def report_on(
    pte: Pte, target: str, libraries: Libraries, graph: Stage | None = None
) -> tuple[Report, Translation | None]:
    """The report on a file from `load_pte`, and its C if it has any.

    ``graph`` is the graph that the file was written from, if there is a model.
    """
    report = pte_report.report_on(pte, target, libraries, graph)
    # The other findings are about ExecuTorch's runtime and its kernels.
    findings = [found for found in report.findings if found.kind == "no-c-kernel"]
    c = None
    try:
        c = translate(pte)
    except Unsupported as error:
        findings += _other_refusals(error, report)
    return replace(report, findings=ordered(findings)), c


def _other_refusals(error: Unsupported, report: Report) -> list[Finding]:
    """A finding for each reason but a missing operator, at the calls that have it."""
    (stage,) = report.stages
    origins = {call.name: call.origin for call in stage.calls}
    missing = {f"the operator {operator}" for operator in report.missing}
    findings = []
    for reason in error.reasons:
        if reason in missing:
            continue
        calls = [call for call in error.calls if call.reason == reason]
        places = [origins.get(str(call.instruction), Origin()) for call in calls]
        findings.append(
            finding(
                "c-refusal",
                dict.fromkeys(call.operator for call in calls),
                [place for place in places if place != Origin()],
                refusal=f"Plain C does not support {reason}.",
            )
        )
    return findings
