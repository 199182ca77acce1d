"""Faults that arise in `to_edge` and `to_executorch`."""

from optrail._inspect.findings.wording.common import INITIALISE, UNKNOWN, Advice

_NOT_CORE = "Operator is not in Core ATen opset"
_NO_OUT = "Missing out variants"
_SPECTROGRAM = "A spectrogram with stft or istft"
_ANGLES = (
    "`k = torch.outer(torch.arange(n_fft // 2 + 1), torch.arange(n_fft)) "
    "* (2 * torch.pi / n_fft)`"
)

EDGE = {
    "not-core": Advice(
        _NOT_CORE,
        "{operators} is not Core ATen, so `to_edge` refuses it. The runtime could "
        "run it, though: the {library} library has its kernel, {kernel}.",
        "Tell `to_edge` to accept the operator: add `{python}` to the "
        "`_core_aten_ops_exception_list` of the `EdgeCompileConfig` that you give "
        "`to_edge`.",
    ),
    "not-core-no-kernel": Advice(
        _NOT_CORE,
        "{operators} is not Core ATen, so `to_edge` refuses it. Making an exception "
        "would not help, because the operator has no kernel in {lists}.",
        "{rewrite}{otherwise}",
    ),
    "not-core-kernel-fails": Advice(
        _NOT_CORE,
        "{operators} is not Core ATen, so `to_edge` refuses it. The operator has a "
        "kernel, but if you make an exception for it, this call fails at a later "
        "stage.",
        "{rewrite}{otherwise}",
    ),
    "stft": Advice(
        _SPECTROGRAM,
        "A call of `torch.stft` cannot be lowered as it is. It cuts "
        "frames with `unfold`, gives complex numbers from an FFT, and restricts a "
        "dynamic length. The error names one of those parts, and may not mention "
        "`stft` at all.",
        "Compute the spectrum with a convolution. In `__init__`, compute `rows`, and "
        "keep it as a buffer:\n"
        f"{_ANGLES}\n"
        "`rows = (torch.cat([k.cos(), -k.sin()]) * window)[:, None]`\n"
        "In `forward`, with audio `x` of shape (batch, samples):\n"
        "`real, imag = F.conv1d(x[:, None], rows, stride=hop).chunk(2, 1)`\n"
        "For `center=True`, first pad the audio with `n_fft // 2` samples on each "
        "side. The power spectrum is `real**2 + imag**2`.",
    ),
    "istft": Advice(
        _SPECTROGRAM,
        "A call of `torch.istft` cannot be lowered as it is. It takes "
        "complex numbers, and needs an inverse FFT and an overlap-add. The error "
        "names one of those parts, and may not mention `istft` at all.",
        "Keep `real` and `imag` as separate tensors, and use a transposed "
        "convolution. In `__init__`:\n"
        f"{_ANGLES}\n"
        "`twice = 1 + (torch.arange(len(k)) * 2 % n_fft > 0)[:, None]`\n"
        "`rows = (torch.cat([k.cos() * twice, -k.sin() * twice]) * window / n_fft)"
        "[:, None]`\n"
        "In `forward`, for `center=True`:\n"
        "`y = F.conv_transpose1d(torch.cat([real, imag], 1), rows, stride=hop)`\n"
        "`overlap = F.conv_transpose1d(torch.ones_like(real[:, :1]), "
        "window[None, None] ** 2, stride=hop)`\n"
        "`audio = (y / overlap)[:, 0, n_fft // 2 : -(n_fft // 2)]`",
    ),
    "edge-dtype": Advice(
        "Tensor inputs with mismatched dtypes",
        "The Edge dialect does not allow {operator} with these dtypes: {dtypes}.",
        "Cast the operator's inputs to one common dtype, such as `float32`. Keep a "
        "complex value as two real tensors: its real part and its imaginary part.",
    ),
    "edge-failed": Advice("Any other failure", "`to_edge` failed.", UNKNOWN),
    "unrolled": Advice(
        "The file grows with the sequence",
        "{what} is unrolled {times}: the `.pte` holds a separate copy of its "
        "operators for each time step. The file, and the RAM needed to load it, "
        "therefore grow with the length of the sequence.",
        "{loop}",
        "warning",
    ),
    "decomposed": Advice(
        "There is no LSTM operator",
        "{operators} has no kernel and needs none, because `to_edge` rewrites it as "
        "simpler operators.",
        "",
        "note",
    ),
}

EXECUTORCH = {
    "no-out-variant": Advice(
        _NO_OUT,
        "{operators} has no out variant. That is the overload which writes its "
        "result into a tensor that it is given, and the runtime can call no other "
        "kind.",
        "{rewrite}Define an out variant with `torch.library.define`: it takes the "
        "same arguments, plus `*, Tensor(a!) out`. Then write its kernel and list "
        "the kernel in a YAML file, which `optrail inspect --kernels` can check.",
    ),
    "not-decomposed": Advice(
        _NO_OUT,
        "{operators} was kept whole by `preserve_ops`, but it has no out variant, so "
        "the runtime cannot call it.",
        "Take the operator out of `preserve_ops`, so that `to_edge` decomposes it "
        "into operators that have kernels.",
    ),
    "quantized-import": Advice(
        _NO_OUT,
        "{operators} has no out variant until the library of quantized operators is "
        "imported. Without that import, `to_executorch` fails.",
        "Add `import executorch.kernels.quantized` to your export script.",
        "warning",
    ),
    "state-requires-grad": Advice(
        "A leaf Variable that requires grad is being used in an in-place operation",
        "A buffer is overwritten with a value that still requires grad.",
        "Detach the value before copying it: `self.{attribute}.copy_(new.detach())`.",
    ),
    "written-input": Advice(
        "The file has an extra output",
        "The model writes to {written} in place. Each input that is written to "
        "becomes an extra output of the `.pte`, placed before the model's own "
        "outputs. The write can also make lowering fail.",
        "Use the form that makes a new tensor, such as `inplace=False` or `x = x + y`, "
        "or begin `forward` with `{input} = {input}.clone()`. If the caller needs the "
        "new value, return it.",
        "warning",
    ),
    "container-type": Advice(
        "No registered serialization name",
        "An input or output is a {container}, which a `.pte` cannot describe.",
        "Use a plain tuple, list or dict in its place. For example, "
        "`return tuple(x.max(1))` turns a named tuple into a plain one.",
    ),
    "while-loop": Advice(
        "Unsupported control flow operator: while_loop",
        "A `.pte` cannot hold a `torch.while_loop`.",
        "Loop a fixed number of times. Once the loop's condition turns false, use "
        "`torch.where` to keep the result unchanged in the remaining iterations.",
    ),
    "executorch-failed": Advice(
        "Any other failure", "`to_executorch` failed.", UNKNOWN
    ),
    "uninitialised-state": Advice(
        "The state starts from zero",
        "The `.pte` has no initial value for {buffers}. On your computer the runtime "
        "starts from zeros, but firmware starts from whatever happens to be in its "
        "planned arena.",
        INITIALISE,
        "warning",
    ),
    "lowered-for-m55": Advice(
        "An int8 model is wrong on the Cortex-M4",
        "{operators} was lowered for a core with Helium, such as the Cortex-M55, "
        "which is the default target. The call therefore has a `kernel_sum` in place "
        "of its bias. The Cortex-M4's kernel reads only the bias, so its results are "
        "wrong.",
        "For a Cortex-M4, pass `target_config=CortexMTargetConfig(cpu=CortexM.M4)` "
        "to `CortexMPassManager`.",
        "warning",
    ),
    "float-layers": Advice(
        "An int8 model is no smaller or faster",
        "The model is quantized, but {share} of its layers' weights are still "
        "multiplied in floating point, by {products}.",
        "Lower the model with `CortexMQuantizer` and `CortexMPassManager`, and put "
        "`aten.linear` in `preserve_ops`. Those two classes skip `nn.LSTM`, `nn.GRU` "
        "and their cells, so write the time step with `nn.Linear` layers, as the "
        "guide's int8 tutorial does. They quantize a convolution only if it is 2D "
        "and channels-last.",
        "warning",
    ),
}
