"""Faults of kernels, of the runtime and of the results."""

from optrail._inspect.findings.wording.common import IN_PLAIN_C, INITIALISE, Advice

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
        "Link that library into your build, and tell `optrail inspect` about it with "
        "`--kernels {list}`.{also}",
    ),
    "python-only-kernel": Advice(
        _MISSING,
        "{operators} has no kernel in {lists}. The model runs from Python only "
        "because the Python runtime also links the optimized kernels, which a "
        "microcontroller build lacks.",
        "{rewrite}{otherwise} If your device does link the optimized kernels, tell "
        "`optrail inspect` so with `--kernels optimized`.",
    ),
    "kernel-variant": Advice(
        "A kernel is listed for other dtypes",
        "{operators} is in {lists}, but the entry's `arg_meta` does not cover a call "
        "with {signature}, so loading fails with error 0x14.",
        "If the kernel can handle that dtype and dim order, add them to the entry's "
        "`type_alias` and `dim_order_alias`. Otherwise also link a library that has "
        "a general kernel, and tell `optrail inspect` about it, as with `--kernels "
        "portable`.",
    ),
    "no-c-kernel": Advice(
        "Plain C has no kernel for an operator",
        "{operators} has no kernel in optrail's plain C, so `optrail fit` cannot "
        "write this model as C.",
        "{rewrite}" + IN_PLAIN_C + "{also}",
    ),
    "c-refusal": Advice(
        "Plain C cannot take the model as it is",
        "{refusal}",
        "Change the part of the model that the message names. Until then, `optrail "
        "fit` cannot write this model as plain C.",
    ),
}

EXECUTE = {
    "input-layout": Advice(
        "Input should be contiguous or channels-last",
        "An input is a view with gaps between its elements, such as `x[:, ::2]`, and "
        "the runtime accepts only dense tensors.",
        "Pass `x.contiguous()` in place of the view, both at export and at run time.",
    ),
    "ambiguous-layout": Advice(
        "A one-channel image is mistaken for another shape",
        "An input has channels-last strides and a dimension of size 1, so PyTorch "
        "counts it as contiguous too. The runtime or a delegate then reads its shape "
        "in the wrong order.",
        "Pass `x.clone(memory_format=torch.contiguous_format)`, both at export and "
        "at run time. `x.contiguous()` does not help, because it leaves such a "
        "tensor as it is.",
    ),
    "kernel-dtype": Advice(
        "Unhandled dtype, error 0x12",
        "The kernel for {operator} exists, but does not handle {dtype} tensors.",
        "Convert that tensor to a common dtype, such as `float32` or `int32`, before "
        "it reaches the operator.",
    ),
    "kernel-layout": Advice(
        "Input tensors have different dim orders",
        "The kernel for {operator} exists, but rejects a channels-last tensor here.",
        "{layout} Or call `.contiguous()` on the tensor before this line.",
    ),
    "execute-failed": Advice(
        "Check failed in a kernel",
        "The runtime {stopped}. A kernel that is in the list can still reject a "
        "dtype, a rank or a value.",
        "{rewrite}The runtime's message quotes the check that failed. Change the "
        "call so that it passes that check.",
    ),
    "other-size": Advice(
        "A dynamic model works only at the example's size",
        "`{method}` works at the example's size. But with {shape}, which "
        "`dynamic_shapes` allows, it {outcome}.",
        "{loop} Or remove the `Dim` from `dynamic_shapes`, and pad every input to "
        "one size.",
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
        "The weights are in a separate `.ptd` file, and the `.pte` does not load "
        "without that file.",
        "Give the runtime the `.ptd` too; firmware then needs flash for both files. "
        "Or export again without `external_constants` in the "
        "`ExecutorchBackendConfig`.",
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
        "The model is in training mode, so {layers} would behave as in training, not "
        "as in inference.",
        "Call `model.eval()` before export. A functional call such as `F.dropout` "
        "also needs `training=self.training`.",
        "warning",
    ),
    "lost-initial-value": Advice(
        "The state starts from zero",
        "The initial value of {buffers} is not in the `.pte`, because lowering drops "
        "the value of any buffer that the model writes to.",
        INITIALISE,
        "warning",
    ),
    "random": Advice(
        "The model draws random numbers",
        "{operators} draws random numbers. The runtime has kernels for only a few "
        "random operators, and it has its own generator, so its results cannot match "
        "PyTorch's.",
        "Draw the random numbers outside the model, and pass them in as an "
        "input.{recipe}",
    ),
    "python-state": Advice(
        _STATE,
        "The model keeps state in {attributes}. Export treats any attribute that is "
        "not a registered buffer as a constant, so the `.pte` never updates that "
        "state.{observed}",
        'Make the state a buffer with `self.register_buffer("{attribute}", '
        "initial)`, and update it with `self.{attribute}.copy_(new.detach())`. "
        + INITIALISE
        + " Or make the state an input and an output of `forward`.",
    ),
    "growing-cache": Advice(
        _STATE,
        "The model keeps a cache in {attributes} that grows with each call. Export "
        "treats the cache as a constant, and a `.pte` cannot allocate more memory as "
        "it runs.{observed}",
        "Allocate the cache once, at its largest size:\n"
        '`self.register_buffer("{attribute}", zeros)`\n'
        '`self.register_buffer("position", torch.tensor([0]))`\n'
        "In each call, store a row and advance:\n"
        "`self.{attribute}.index_copy_(0, self.position, new.detach())`\n"
        "`self.position.add_(1)`\n"
        "Read only the rows where `torch.arange(size) < self.position`. " + INITIALISE,
    ),
    "unshared-state": Advice(
        "A reset method does not reset",
        "{methods} share {buffers} in Python. In the `.pte` each method has its own "
        "copy, so one method does not see what another writes.",
        "Merge the methods into one that takes a flag, `keep`, as an input. Read the "
        "state as `self.{attribute} * keep` in `forward`. Then pass 0 for `keep` to "
        "reset the state, and 1 to keep it.",
        "warning",
    ),
    "inexact-norm": Advice(
        _WRONG,
        "In ExecuTorch 1.4.1, the portable kernel for {norm} computes the "
        "variance badly when the values are far from zero. For example, readings of "
        "1013 ± 0.5 give NaN.",
        "If the layer's inputs can be that far from zero, compute the norm yourself: "
        "`x = x - x.mean(dims, keepdim=True)`, then `y = x * ((x * x).mean(dims, "
        "keepdim=True) + eps).rsqrt()`, and then apply the layer's weight and bias. "
        "`optrail fit` makes this change for you.",
        "note",
    ),
    "integer-remainder": Advice(
        _WRONG,
        "For integers, the portable kernel for {remainder} gives the result the "
        "dividend's sign, where PyTorch gives it the divisor's. So -1 % 3 is -1 on "
        "the device, and 2 in PyTorch.",
        "If either number can be negative, write `x % n` as `(x.fmod(n) + "
        "n).fmod(n)`. `optrail fit` makes this change for you.",
        "warning",
    ),
    "mismatch": Advice(
        "The output differs from eager",
        "`{method}` runs, but does not match eager PyTorch: {detail}.",
        "Make the model return its intermediate tensors too, to find the first one "
        "that differs. If the difference is only rounding, allow it with `optrail "
        "inspect --atol`.",
    ),
}
