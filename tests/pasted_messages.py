"""Error messages as people paste them, each with the kind of finding that it means."""

SITE = "/home/ana/kws/.venv/lib/python3.11/site-packages"


def traceback(line, message, *frames):
    frames = frames or [("torch/export/_trace.py", "_export", "ep = export_func(")]
    inner = "".join(
        f'  File "{SITE}/{file}", line 13, in {function}\n    {code}\n    ^^^^^^\n'
        for file, function, code in frames
    )
    return (
        "Traceback (most recent call last):\n"
        f'  File "/home/ana/kws/export_kws.py", line 41, in <module>\n    {line}\n'
        f"{inner}{message}\n"
    )


EDGE = ("executorch/exir/program/_program.py", "to_edge", "raise e")
#: Longer than most servers let an address be.
LONG = traceback(
    "program = edge.to_executorch()",
    "RuntimeError: Missing out variants: {'mylib::fused_gate'}",
    *[("torch/fx/passes/infra/pass_manager.py", "__call__", "res = fn(module)")] * 100,
)
MESSAGES = [
    ("no-out-variant", "Missing out variants: {'mylib::fused_gate'}"),
    ("no-out-variant", LONG),
    ("not-decomposed", "RuntimeError: Missing out variants: {'aten::lstm'}"),
    (
        "quantized-import",
        "RuntimeError: Missing out variants: {'quantized_decomposed::"
        "dequantize_per_tensor', 'quantized_decomposed::quantize_per_tensor'}",
    ),
    (
        "export-for-training",
        "Traceback (most recent call last):\r\n"
        '  File "C:\\Users\\Zoë\\lstm\\train.py", line 3, in <module>\r\n'
        "    from torch.export import export, export_for_training\r\n"
        "ImportError: cannot import name 'export_for_training' from 'torch.export' "
        "(C:\\Users\\Zoë\\venv\\Lib\\site-packages\\torch\\export\\__init__.py)",
    ),
    (
        "not-core",
        traceback(
            "edge = to_edge(exported)  # worked with torch.ops.aten.relu.default",
            "torch._export.verifier.SpecViolationError: \nOperator "
            "torch._ops.aten.unfold.default is not in Core ATen opset "
            "(https://pytorch.org/docs/stable/torch.compiler_ir.html#core-aten-ir).",
            EDGE,
        ),
    ),
    (
        "not-core-no-kernel",
        "SpecViolationError: Operator torch._ops.aten.linalg_inv_ex.default is not\n"
        "    in Core ATen opset",
    ),
    (
        "training-mode",
        "Operator torch._ops.aten._native_batch_norm_legit_functional.default is not "
        "Aten Canonical.",
    ),
    (
        "data-dependent",
        traceback(
            "if self.energy(frame).item() > self.threshold:",
            "torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode: Could "
            "not guard on data-dependent expression zuf0 > 0.25 (unhinted: zuf0 > "
            "0.25).  (Size-like symbols: none)",
        ),
    ),
    (
        "length-not-dynamic",
        "torch._dynamo.exc.UserError: Constraints violated (frames)! For more "
        'information, run with TORCH_LOGS="+dynamic".\n  - You marked frames as dynamic'
        " but your code specialized it to be a constant (49).",
    ),
    (
        "edge-dtype",
        "SpecViolationError: These operators are taking Tensor inputs with mismatched "
        "dtypes:\n\nOperator: <EdgeOpOverload: aten.sigmoid.default>: schema = "
        "aten::sigmoid(Tensor self) -> Tensor with args: {'self': torch.complex64}",
    ),
    (
        "state-requires-grad",
        traceback(
            "program = edge.to_executorch()",
            "RuntimeError: a leaf Variable that requires grad is being used in an "
            "in-place operation.",
        ),
    ),
    (
        "leaves-pytorch",
        traceback(
            "mel = librosa.feature.melspectrogram(y=audio.numpy())",
            "RuntimeError: .numpy() is not supported for tensor subclasses.",
        ),
    ),
    (
        "fused-cell",
        "NotImplementedError: Could not run 'aten::_thnn_fused_lstm_cell' with "
        "arguments from the 'CPU' backend. This could be because the operator doesn't "
        "exist for this backend, or was omitted during the selective/custom build",
    ),
    (
        "missing-kernel",
        "E 00:00:00.001 executorch:operator_registry.cpp:256] kernel "
        "'aten::sort.values' not found.\nE 00:00:00.002 executorch:method.cpp:749] "
        "Missing operator: [3] aten::sort.values\nLoading of method forward failed "
        "with status 0x14",
    ),
    ("missing-kernel", "RuntimeError: Failed to load method forward, error: 0x:14"),
    (
        "kernel-dtype",
        "[op_convolution.cpp:412] Unhandled dtype Long for convolution.out\n"
        "[method.cpp:1480] KernelCall failed at instruction 0:1 in operator "
        "aten::convolution.out: 0x12",
    ),
    (
        "out-of-memory",
        "E [executorch:memory_allocator.h:88] Memory allocation failed: 1888B "
        "requested (adjusted for alignment), 1204B available",
    ),
    ("out-of-memory", "Loading of method forward failed with status 0x21"),
    (
        "static-size",
        "[tensor_impl.cpp:110] Attempted to resize a static tensor. Expected shape "
        "(1, 5, 1), but received (1, 7, 1).\nset_input() failed with error 0x10",
    ),
    ("invalid-program", "Program loading failed @ 0x8012340: 0x23"),
    (
        "ram-overflow",
        "/opt/gcc/arm-none-eabi/bin/ld: build/kws.elf section `.bss' will not fit in "
        "region `RAM'\n/opt/gcc/arm-none-eabi/bin/ld: region `RAM' overflowed by 104312"
        " bytes\ncollect2: error: ld returned 1 exit status",
    ),
    ("flash-overflow", "ld: region `FLASH' overflowed by 18244 bytes"),
]
KINDS = [kind for kind, _ in MESSAGES]
