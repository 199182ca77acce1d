"""Faults that a .pte shows by itself."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from optrail._base import opnames
from optrail._graph.stages import Origin, Stage
from optrail._inspect.findings.finding import Finding, finding
from optrail._pte.dataflow import COPY, state_of, unrolled_steps
from optrail._pte.program import Instruction, Method, Pte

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
_WEIGHTS_POSITION = _FLOAT_LAYERS | _INT8_LAYERS
#: Among the arguments of `cortex_m::quantized_linear`.
_KERNEL_SUM_POSITION = 3
#: Layer, group and instance norm. The last is a batch norm without statistics.
_NORMS = (
    "aten::native_layer_norm.out",
    "aten::native_group_norm.out",
    "aten::_native_batch_norm_legit.no_stats_out",
)
_REMAINDERS = ("aten::remainder.Tensor_out", "aten::remainder.Scalar_out")


def of_loading(pte: Pte) -> Iterator[Finding]:
    """Warn of a file that the runtime will not load by itself."""
    if pte.storage.inline_constants:
        yield finding("old-file")
    if any(value.external for method in pte.methods for value in method.body.values):
        yield finding("needs-ptd")


def of_kernels(
    pte: Pte,
    kernels: Mapping[str, Sequence[str]],
    origins_of: Callable[[str], Sequence[Origin]],
) -> Iterator[Finding]:
    """Report the operators that only the portable library has here, and gets wrong.

    ``kernels`` gives the lists that have each operator.
    """
    suspects = {"inexact-norm": _NORMS, "integer-remainder": _signed_remainders(pte)}
    for kind, operators in suspects.items():
        wrong = [name for name in operators if kernels.get(name) == ("portable",)]
        if wrong:
            origins = [origin for name in wrong for origin in origins_of(name)]
            yield finding(kind, wrong, origins)


def _signed_remainders(pte: Pte) -> list[str]:
    """The remainder operators that the file calls on signed integers."""
    operators = set()
    for method, call in _instructions_of(pte):
        if call.target in _REMAINDERS:
            result = method.body.values[call.arguments[-1]]
            if result.dtype.startswith("int"):
                operators.add(call.target)
    return sorted(operators)


def _instructions_of(pte: Pte) -> Iterator[tuple[Method, Instruction]]:
    """Every instruction of the file, with its method."""
    for method in pte.methods:
        for instruction in method.body.instructions:
            yield method, instruction


def of_quantization(pte: Pte, stage: Stage) -> Iterator[Finding]:
    """Warn of a quantized file that is for another core, or is mostly still float."""
    if any("::quantize" in name for name in pte.operators):
        yield from _lowered_for_m55(pte, stage)
        yield from _float_layers(pte, stage)


def _lowered_for_m55(pte: Pte, stage: Stage) -> Iterator[Finding]:
    """Warn of each int8 linear layer with a `kernel_sum`, which only Helium reads."""
    for method, call in _instructions_of(pte):
        is_linear = opnames.base(call.target) == "cortex_m::quantized_linear"
        if is_linear and len(call.arguments) > _KERNEL_SUM_POSITION:
            kernel_sum = method.body.values[call.arguments[_KERNEL_SUM_POSITION]]
            if kernel_sum.kind == "Tensor":
                origins = stage.origins(call.target)
                yield finding("lowered-for-m55", [call.target], origins)


def _float_layers(pte: Pte, stage: Stage) -> Iterator[Finding]:
    """Warn if half or more of the layers' weights are multiplied in floating point."""
    if any(method.delegates for method in pte.methods):
        return  # The file does not tell what a delegate holds.
    weight_counts: Counter[str] = Counter()
    for method, call in _instructions_of(pte):
        position = _WEIGHTS_POSITION.get(opnames.base(call.target))
        if position is not None and position < len(call.arguments):
            weights = method.body.values[call.arguments[position]]
            weight_counts[call.target] += weights.numel
    in_float = sorted(
        name for name in weight_counts if opnames.base(name) in _FLOAT_LAYERS
    )
    float_weights = sum(weight_counts[name] for name in in_float)
    share = float_weights / max(weight_counts.total(), 1)
    if share >= 0.5:
        origins = [origin for name in in_float for origin in stage.origins(name)]
        yield finding("float-layers", in_float, origins, share=f"{share:.0%}")


def of_method(method: Method) -> Iterator[Finding]:
    """Warn of training mode, lost state and unrolling, for a file without its model.

    With the model at hand, `_inspect/model` finds the same faults and their lines.
    """
    if "aten::native_dropout.out" in method.operators:
        yield finding("training-mode", layers="dropout")
    if _has_uninitialised_state(method):
        buffers = f"the state that `{method.name}` keeps"
        yield finding("uninitialised-state", buffers=buffers)
    steps = unrolled_steps(method)
    if steps >= MANY_STEPS:
        what = f"The file reuses one weight many times, so a layer of `{method.name}`"
        yield finding("unrolled", what=what, times=f"{steps:,} times")


def _has_uninitialised_state(method: Method) -> bool:
    """Whether the method keeps state for which the file has no initial value."""
    if COPY not in method.operators:  # Without a copy nothing is stored.
        return False
    values = [method.body.values[state.index] for state in state_of(method)]
    return any(not value.data_index and not value.external for value in values)
