"""The words for every kind of fault. tests/_inspect/test_fixes.py applies each fix."""

from optrail._inspect.findings.wording import device, export, lowering, running

_STAGES = {
    "export": export.EXPORT,
    "edge": lowering.EDGE,
    "executorch": lowering.EXECUTORCH,
    "kernels": running.KERNELS,
    "execute": running.EXECUTE,
    "compare": running.COMPARE,
    "elsewhere": device.ELSEWHERE,
}
#: By kind of fault, each with its stage filled in.
ADVICE = {
    kind: advice._replace(stage=stage)
    for stage, kinds in _STAGES.items()
    for kind, advice in kinds.items()
}
