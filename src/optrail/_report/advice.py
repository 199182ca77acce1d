"""Every kind of finding, with its cause and its fix. tests/test_fixes.py tries each."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

from optrail._display.values import code_list
from optrail._graph.records import Origin
from optrail._report.records import Finding


class Advice(NamedTuple):
    stage: str
    cause: str
    fix: str
    severity: str = "error"


_SEVERITIES = ("error", "warning", "note")
_REPLACE = (
    "{rewrite}Rewrite that line with operators that have kernels (`optrail why` checks "
    "one), or write a kernel and pass its YAML file with `--kernels`."
)
_UNKNOWN = "Run again with `--verbose` for upstream's own output."
_INITIALISE = (
    "Add `InitializedMutableBufferPass({patterns})`, from "
    "`executorch.exir.passes.init_mutable_pass`, to the `passes` of the "
    "`ExecutorchBackendConfig` that you give `to_executorch`."
)
_LOOP = (
    "Export `optrail.as_scan(model)`, which loops in the `.pte`, or one step with "
    "`optrail.as_step(rnn)`."
)

ADVICE = {
    "data-dependent": Advice(
        "export",
        "A Python branch, loop or size depends on a tensor's data, which export "
        "cannot see.",
        "Write a branch with `torch.cond`, or compute both sides and pick with "
        "`torch.where`. In place of a size, keep the tensor whole and mask it.",
    ),
    "packed-sequence": Advice(
        "export",
        "Packed sequences do not export: their shapes depend on the lengths' values.",
        "Pad the batch to one length, run the layer on the padded tensor, and mask or "
        "index its outputs by length.",
    ),
    "length-not-dynamic": Advice(
        "export",
        "A dimension is declared dynamic, but the model only works at the example's "
        "size. A recurrent layer does this, because it is unrolled.",
        _LOOP + " Without such a layer, remove what fixes the size, or drop the `Dim`.",
    ),
    "eager-quantization": Advice(
        "export",
        "The model was quantized with `torch.ao.quantization`, whose packed weights "
        "do not export.",
        "Export the float model. ExecuTorch quantizes after export, with "
        "`prepare_pt2e` and `convert_pt2e`, as the guide's int8 tutorial shows.",
    ),
    "export-failed": Advice("export", "`torch.export.export` failed.", _UNKNOWN),
    "training-mode": Advice(
        "compare",
        "The model is in training mode, so {layers} would not act as in inference.",
        "Call `model.eval()` before export. A functional call such as `F.dropout` "
        "also needs `training=self.training`.",
        "warning",
    ),
    "not-core": Advice(
        "edge",
        "{operators} is not Core ATen, so `to_edge` refuses it. Yet the {library} "
        "library has a kernel for it, `{kernel}`.",
        "Let it through: add `{python}` to the `_core_aten_ops_exception_list` of the "
        "`EdgeCompileConfig` that you give `to_edge`.",
    ),
    "not-core-no-kernel": Advice(
        "edge",
        "{operators} is not Core ATen, so `to_edge` refuses it, and it has no kernel "
        "in {lists}.",
        _REPLACE,
    ),
    "edge-dtype": Advice(
        "edge",
        "The Edge dialect does not allow {operators} with these dtypes: {dtypes}.",
        "Cast its inputs to one common dtype, such as `float32`. Compute a complex "
        "value as its real and imaginary parts.",
    ),
    "edge-failed": Advice("edge", "`to_edge` failed.", _UNKNOWN),
    "no-out-variant": Advice(
        "executorch",
        "{operators} has no out variant, the overload that writes into memory which "
        "the runtime has planned.",
        "Define one beside it with `torch.library.define`: the same arguments, plus "
        "`*, Tensor(a!) out`. Then write its kernel and pass its YAML file with "
        "`--kernels`.",
    ),
    "not-decomposed": Advice(
        "executorch",
        "{operators} was kept whole, but it has no out variant and so no kernel.",
        "Take it out of `preserve_ops`, so that it is decomposed.",
    ),
    "state-requires-grad": Advice(
        "executorch",
        "A buffer is overwritten with a value that still requires grad.",
        "Detach the value before copying it: `self.state.copy_(new.detach())`.",
    ),
    "container-type": Advice(
        "executorch",
        "An input or output is a `{container}`, which a `.pte` cannot describe.",
        "Use a plain tuple, list or dict, as in `return tuple(x.sort())`.",
    ),
    "while-loop": Advice(
        "executorch",
        "A `.pte` cannot hold a `torch.while_loop`.",
        "Loop a fixed number of times, and use `torch.where` to keep the result once "
        "the condition fails. For a recurrent layer, export `optrail.as_scan(model)`.",
    ),
    "executorch-failed": Advice("executorch", "`to_executorch` failed.", _UNKNOWN),
    "quantized-import": Advice(
        "executorch",
        "{operators} had no out variant until optrail loaded the quantized operator "
        "library. Without it, `to_executorch` fails with `Missing out variants`.",
        "Add `import executorch.kernels.quantized` to your export script.",
        "warning",
    ),
    "missing-kernel": Advice(
        "kernels",
        "{operators} has no kernel in {lists}, so loading fails with error 0x14.{also}",
        _REPLACE,
    ),
    "kernel-elsewhere": Advice(
        "kernels",
        "{operators} has no kernel in {lists}, but the {library} library (`{file}`) "
        "has one.",
        "Link that library into your build, and add `--kernels {library}` here.{also}",
    ),
    "python-only-kernel": Advice(
        "kernels",
        "{operators} has no kernel in {lists}. It runs in Python only because that "
        "runtime also links the optimized kernels, which a "
        "microcontroller build lacks.",
        "If your target links them too, add `--kernels optimized`. " + _REPLACE,
    ),
    "input-layout": Advice(
        "execute",
        "An input is a strided view, and the runtime takes only dense tensors.",
        "Pass a contiguous input, `x.contiguous()`, at export and at run time.",
    ),
    "kernel-dtype": Advice(
        "execute",
        "The kernel for {operators} exists, but does not handle {dtype} tensors.",
        "Store that tensor in a common dtype, such as `float32` or `int32`, before it "
        "reaches this line.",
    ),
    "kernel-layout": Advice(
        "execute",
        "The kernel for {operators} exists, but rejects a channels-last tensor here.",
        "Export with contiguous inputs and weights, or call `.contiguous()` on the "
        "tensor before this line.",
    ),
    "execute-failed": Advice(
        "execute",
        "The runtime {what}. A listed kernel can still reject a dtype, rank or value.",
        "Change the call so that the check in the runtime's message holds.",
    ),
    "lost-initial-value": Advice(
        "compare",
        "The initial value of {buffers} is not in the `.pte`: lowering drops it from a "
        "buffer that the model writes to.",
        _INITIALISE,
        "warning",
    ),
    "uninitialised-state": Advice(
        "executorch",
        "The `.pte` has no initial value for {buffers}. The host's runtime starts from "
        "zeros; firmware starts from whatever its arena holds.",
        _INITIALISE,
        "warning",
    ),
    "random": Advice(
        "compare",
        "{operators} draws random numbers, and the runtime has its own generator.",
        "Pass the random values in as an input.",
    ),
    "python-state": Advice(
        "compare",
        "The first call of `{method}` matches eager and the second does not: {detail}. "
        "Export does not see state in plain Python attributes.",
        "Keep the state in a registered buffer and update it with `copy_`, or pass it "
        "in and out.",
    ),
    "mismatch": Advice(
        "compare",
        "`{method}` runs, but does not match eager: {detail}.",
        "Return intermediate tensors to find the first that differs. If the difference "
        "is only rounding, allow it with `--atol`.",
    ),
    "aliased-inputs": Advice(
        "export",
        "One tensor was given for {inputs}. The exported graph reads only one of "
        "them, so it goes wrong as soon as they differ.",
        "Give each input its own tensor, for example with `.clone()`.",
        "warning",
    ),
    "frozen-length": Advice(
        "export",
        "{dimensions} was declared dynamic, and export silently fixed it at the "
        "example's size.",
        "Declare it with `Dim(name, max=...)`, which fails and says why. A recurrent "
        "layer is the usual cause. " + _LOOP,
        "warning",
    ),
    "unbounded-length": Advice(
        "export",
        "{dimensions} is dynamic with no upper bound, so memory is planned for the "
        "example's size and a larger input fails.",
        "Give it a bound with `Dim(name, max=...)`.",
        "warning",
    ),
    "unrolled": Advice(
        "edge",
        "{what} is unrolled {steps:,} times. The file and the RAM that loads it grow "
        "with every step.",
        _LOOP,
        "warning",
    ),
    "decomposed": Advice(
        "edge",
        "{operators} has no kernel and needs none: `to_edge` rewrites it as simpler "
        "operators.",
        "",
        "note",
    ),
    "not-run": Advice("execute", "The model was not run: {reason}.", "", "note"),
}

#: Known replacements, by the operator's name without its overload.
REWRITES = {
    "aten::sort": "`x.topk(x.shape[-1], largest=False)` also sorts. ",
    "aten::cumprod": "For positive values it equals `x.log().cumsum(dim).exp()`. ",
    "aten::avg_pool3d": "Windows that do not overlap are a `reshape` and a `mean`. ",
    "aten::_fft_r2c": "A short DFT is a product with cosine and sine matrices. ",
}


def finding(
    kind: str,
    operators: Iterable[str] = (),
    origins: Iterable[Origin | None] = (),
    message: str = "",
    **fields: object,
) -> Finding:
    advice, operators = ADVICE[kind], tuple(operators)
    fields["operators"] = code_list(operators)
    return Finding(
        kind,
        advice.severity,
        advice.stage,
        advice.cause.format(**fields),
        advice.fix.format(**fields),
        operators,
        tuple(origin for origin in dict.fromkeys(origins) if origin),
        message,
    )


def as_error(warning: Finding, **changes: Any) -> Finding:
    """The error that a warning has proved to cause. It supersedes the warning."""
    return dataclasses.replace(warning, severity="error", **changes)


def ordered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Errors first, without repeats or the warnings that an error supersedes."""
    unique = dict.fromkeys(findings)
    errors = {(f.kind, f.cause) for f in unique if f.severity == "error"}
    kept = (
        f for f in unique if f.severity == "error" or (f.kind, f.cause) not in errors
    )
    return tuple(sorted(kept, key=lambda found: _SEVERITIES.index(found.severity)))
