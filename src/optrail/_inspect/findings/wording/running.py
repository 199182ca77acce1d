"""Faults of kernels, of the runtime and of the results."""

from optrail._inspect.findings.wording.common import INITIALISE, Advice

_MISSING = "Missing operator, error 0x14"
_WRONG = "A portable kernel gives a wrong result"
_STATE = "State in a plain attribute is frozen"

KERNELS = {
    "missing-kernel": Advice(
        _MISSING,
        "{operators} has no kernel in {lists}, so loading fails with error 0x14.{also}",
        "{rewrite}{otherwise}",
    ),
    "kernel-elsewhere": Advice(
        _MISSING,
        "{operators} has no kernel in {lists}, but {elsewhere} has one.",
        "Link that library into your build, and add `--kernels {list}` here.{also}",
    ),
    "python-only-kernel": Advice(
        _MISSING,
        "{operators} has no kernel in {lists}. It runs in Python only because that "
        "runtime also links the optimized kernels, which a "
        "microcontroller build lacks.",
        "{rewrite}{otherwise} If your target links the optimized kernels too, add "
        "`--kernels optimized`.",
    ),
    "kernel-variant": Advice(
        "A kernel is listed for other dtypes",
        "{operators} is in {lists}, but its `arg_meta` does not cover a call with "
        "{signature}, so loading fails with error 0x14.",
        "Add that dtype and dim order to the entry's `type_alias` and "
        "`dim_order_alias` if the kernel handles them, or link a library with a "
        "general kernel too, as with `--kernels portable`.",
    ),
    "no-c-kernel": Advice(
        "Plain C has no kernel for an operator",
        "{operators} has no kernel in optrail's plain C, so `optrail fit` cannot "
        "write this model.",
        "{rewrite}{otherwise}",
    ),
    "c-refusal": Advice(
        "Plain C cannot take the model as it is",
        "{refusal}",
        "`optrail fit --runtime c` stops for the same reason, until the model changes.",
    ),
}

EXECUTE = {
    "input-layout": Advice(
        "Input should be contiguous or channels-last",
        "An input is a strided view, and the runtime takes only dense tensors.",
        "Pass a contiguous input, `x.contiguous()`, at export and at run time.",
    ),
    "ambiguous-layout": Advice(
        "A one-channel image is mistaken for another shape",
        "An input has channels-last strides and a dimension of size 1, so it counts as "
        "contiguous too. The runtime or a delegate mistakes its shape.",
        "Pass `x.clone(memory_format=torch.contiguous_format)`, at export and at run "
        "time. `x.contiguous()` leaves such a tensor as it is.",
    ),
    "kernel-dtype": Advice(
        "Unhandled dtype, error 0x12",
        "The kernel for {operator} exists, but does not handle {dtype} tensors.",
        "Store that tensor in a common dtype, such as `float32` or `int32`, before it "
        "reaches this line.",
    ),
    "kernel-layout": Advice(
        "Input tensors have different dim orders",
        "The kernel for {operator} exists, but rejects a channels-last tensor here.",
        "{layout} Or call `.contiguous()` on the tensor before this line.",
    ),
    "execute-failed": Advice(
        "Check failed in a kernel",
        "The runtime {stopped}. A listed kernel can still reject a dtype, rank or "
        "value.",
        "{rewrite}Change the call so that the check in the runtime's message holds.",
    ),
    "other-size": Advice(
        "A dynamic model works only at the example's size",
        "`{method}` works at the example's size, but with {shape}, which its range "
        "allows, it {outcome}.",
        "{loop} Or drop the `Dim`, and pad every input to one size.",
    ),
    "old-file": Advice(
        "Invalid program, error 0x23",
        "The file keeps its weights inline, in `constant_buffer`, as early releases of "
        "ExecuTorch wrote them. The installed runtime refuses it with error 0x23.",
        "Export the model again with the installed release.",
        "warning",
    ),
    "needs-ptd": Advice(
        "external_data_map is null, error 0x2 or 0x24",
        "The weights are not in the `.pte` but in a separate `.ptd` file, and it does "
        "not load without that.",
        "Give the runtime the `.ptd` too, or export again without "
        "`external_constants` in the `ExecutorchBackendConfig`. Firmware needs flash "
        "for both files.",
        "warning",
    ),
    "not-run": Advice(
        "The model was not run",
        "The model was not run: {reason}.",
        "",
        "note",
    ),
}

COMPARE = {
    "training-mode": Advice(
        "The model is in training mode",
        "The model is in training mode, so {layers} would not act as in inference.",
        "Call `model.eval()` before export. A functional call such as `F.dropout` "
        "also needs `training=self.training`.",
        "warning",
    ),
    "lost-initial-value": Advice(
        "The state starts from zero",
        "The initial value of {buffers} is not in the `.pte`: lowering drops it from a "
        "buffer that the model writes to.",
        INITIALISE,
        "warning",
    ),
    "random": Advice(
        "The model draws random numbers",
        "{operators} draws random numbers. The runtime has its own generator, and "
        "kernels for only a few such operators.",
        "Pass the random values in as an input.{recipe}",
    ),
    "python-state": Advice(
        _STATE,
        "The model keeps state in {attributes}, and export freezes whatever is not a "
        "registered buffer.{observed}",
        'Make it a tensor with `self.register_buffer("{attribute}", initial)`, and '
        "update it with `self.{attribute}.copy_(new.detach())`. "
        + INITIALISE
        + " Or pass the state in and out.",
    ),
    "growing-cache": Advice(
        _STATE,
        "The model keeps a cache in {attributes} that grows with each call. Export "
        "freezes it, and a `.pte` cannot allocate.{observed}",
        'Allocate its largest size once, with `self.register_buffer("{attribute}", '
        'zeros)` and `self.register_buffer("position", torch.tensor([0]))`. Store a '
        "row with `self.{attribute}.index_copy_(0, self.position, new.detach())`, "
        "advance with `self.position.add_(1)`, and read only the rows where "
        "`torch.arange(size) < self.position`. " + INITIALISE,
    ),
    "unshared-state": Advice(
        "A reset method does not reset",
        "{methods} share {buffers} in Python, but in the `.pte` each has its own "
        "copy, so one does not see what the other writes.",
        "Make them one method with a flag as an input. To reset, read "
        "`self.{attribute} * keep` in `forward`, and pass 0 for `keep`.",
        "warning",
    ),
    "inexact-norm": Advice(
        _WRONG,
        "In ExecuTorch 1.4.1, the portable kernel for {operator} loses the variance of "
        "values that are far from zero: readings of 1013 ± 0.5 give NaN.",
        "If yours can be, write the norm out: `x = x - x.mean(dims, keepdim=True)`, "
        "then `y = x * ((x * x).mean(dims, keepdim=True) + eps).rsqrt()`, then its "
        "weight and bias. `optrail fit` does so itself.",
        "note",
    ),
    "integer-remainder": Advice(
        _WRONG,
        "The portable kernel for {operator} gives the remainder of integers the "
        "dividend's sign, where PyTorch gives it the divisor's.",
        "If either can be negative, write `x % n` as `(x.fmod(n) + n).fmod(n)`. "
        "`optrail fit` does so itself.",
        "warning",
    ),
    "mismatch": Advice(
        "The output differs from eager",
        "`{method}` runs, but does not match eager: {detail}.",
        "Return intermediate tensors to find the first that differs. If the difference "
        "is only rounding, allow it with `--atol`.",
    ),
}
