"""Faults that a .pte shows by itself."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from optrail._base import opnames
from optrail._graph.stages import Origin, Stage
from optrail._inspect.findings.finding import Finding, finding
from optrail._pte.dataflow import COPY, state_of, unrolled_steps
from optrail._pte.program import Method, Pte

#: From here on, unrolling takes over half of a 64 KB part.
MANY_STEPS = 16
#: The heavy layers, each with the position of its weights among its arguments.
_FLOAT_LAYERS = {
    "aten::addmm": 2,
    "aten::mm": 1,
    "aten::linear": 1,
    "aten::convolution": 1,
}
_INT8_LAYERS = {
    f"cortex_m::quantized_{name}": 1
    for name in ("linear", "conv2d", "depthwise_conv2d", "transpose_conv2d")
}
_KERNEL_SUM = 3
#: Layer, group and instance norm. The last is a batch norm without statistics.
_NORMS = (
    "aten::native_layer_norm.out",
    "aten::native_group_norm.out",
    "aten::_native_batch_norm_legit.no_stats_out",
)
_REMAINDERS = ("aten::remainder.Tensor_out", "aten::remainder.Scalar_out")


def of_loading(pte: Pte) -> Iterator[Finding]:
    if pte.storage.inline_constants:
        yield finding("old-file")
    if any(value.external for method in pte.methods for value in method.body.values):
        yield finding("needs-ptd")


def of_kernels(
    pte: Pte,
    kernels: Mapping[str, Sequence[str]],
    origins: Callable[[str], Sequence[Origin]],
) -> Iterator[Finding]:
    """Operators that only the portable library has for this build, and gets wrong."""
    signed = {
        call.target
        for method in pte.methods
        for call in method.body.instructions
        if call.target in _REMAINDERS
        and method.body.values[call.arguments[-1]].dtype.startswith("int")
    }
    for kind, names in (
        ("inexact-norm", _NORMS),
        ("integer-remainder", sorted(signed)),
    ):
        if wrong := [name for name in names if kernels.get(name) == ("portable",)]:
            yield finding(kind, wrong, [o for name in wrong for o in origins(name)])


def of_quantization(pte: Pte, stage: Stage) -> Iterator[Finding]:
    if not any("::quantize" in name for name in pte.operators):
        return
    weights: Counter[str] = Counter()
    for method in pte.methods:
        for call in method.body.instructions:
            family = opnames.base(call.target)
            given = [method.body.values[index] for index in call.arguments]
            at = (_FLOAT_LAYERS | _INT8_LAYERS).get(family, len(given))
            if at < len(given):
                weights[call.target] += given[at].numel
            has_sum = len(given) > _KERNEL_SUM and given[_KERNEL_SUM].kind == "Tensor"
            if family == "cortex_m::quantized_linear" and has_sum:
                where = stage.origins(call.target)
                yield finding("lowered-for-m55", [call.target], where)
    floats = sorted(name for name in weights if opnames.base(name) in _FLOAT_LAYERS)
    share = sum(weights[name] for name in floats) / max(weights.total(), 1)
    # The file does not tell what a delegate holds.
    if share >= 0.5 and not any(method.delegates for method in pte.methods):
        where = [origin for name in floats for origin in stage.origins(name)]
        yield finding("float-layers", floats, where, share=f"{share:.0%}")


def of_method(method: Method) -> Iterator[Finding]:
    """What is better told from the model, where there is one."""
    if "aten::native_dropout.out" in method.operators:
        yield finding("training-mode", layers="dropout")
    kept = state_of(method) if COPY in method.operators else ()
    values = (method.body.values[state.index] for state in kept)
    if any(not (value.data_index or value.external) for value in values):
        buffers = f"the state that `{method.name}` keeps"
        yield finding("uninitialised-state", buffers=buffers)
    if (steps := unrolled_steps(method)) >= MANY_STEPS:
        what = f"Judging by a reused weight, a layer of `{method.name}`"
        yield finding("unrolled", what=what, times=f"{steps:,} times")
