"""Errors that `inspect` cannot meet: of a script, of a firmware build, of a device."""

from optrail._inspect.findings.wording.common import Advice

ELSEWHERE = {
    "export-for-training": Advice(
        "cannot import name 'export_for_training'",
        "`torch.export.export_for_training` has been removed from PyTorch.",
        "Call `torch.export.export` in its place, with the same arguments. If your "
        "script exported twice, one call is now enough.",
    ),
    "harmless-weights": Advice(
        "The flat weights were assigned during export",
        "A recurrent layer rebuilds its own list of weights, `_flat_weights`, during "
        "export, and export mistakes that list for state. This warning is harmless "
        "when it names only `_flat_weights`.",
        "Change nothing for `_flat_weights`. If the warning also names an attribute "
        "of your own, such as `self.hidden`, make that attribute a registered buffer.",
        "note",
    ),
    "example-count": Advice(
        "Too many positional arguments",
        "The tuple of example inputs that you gave `torch.export.export` does not have "
        "one item for each argument of the model's `forward`.",
        "Pass one example for each argument. For `forward(self, x)`, that is `(x,)`. "
        "For `forward(self, x, state)`, where the state is a pair, it is "
        "`(x, (h, c))`, not `(x, h, c)`.",
    ),
    "extra-argument": Advice(
        "forward() takes 2 positional arguments but 3 were given",
        "A module was called with more arguments than its `forward` takes. Python "
        "counts `self` as one, so `forward(self, x)` takes 2.",
        "The message names the module's class. Find where the model calls that "
        "module, and pass one value for each argument. Keep a tuple that is one "
        "argument in its own brackets, as in `lstm(x, (h, c))`.",
    ),
    "fused-cell": Advice(
        "Could not run 'aten::_thnn_fused_lstm_cell'",
        "On a device such as DirectML, `nn.LSTM` and `nn.GRU` call one fused "
        "operator for each time step. The device has no kernel for that operator, so "
        "PyTorch falls back to the CPU, which has none either.",
        "Run the recurrent layer on the CPU. Or register a decomposition of the "
        "fused operator for the device, as the guide's dispatcher tutorial does.",
    ),
    "static-size": Advice(
        "Not supported, error 0x10",
        "Usually a tensor needed a size that the `.pte` does not allow. Either the "
        "input's shape differs from the example that you exported with, or a size is "
        "above the maximum of its `Dim`.",
        "Pass an input of the shape that you exported with. Or export with "
        "`dynamic_shapes` and a `Dim(name, max=...)` that covers every size.",
    ),
    "invalid-argument": Advice(
        "Invalid argument, error 0x12",
        "If this comes while loading, the array that holds the `.pte` is misaligned, "
        "or the firmware gave the method too few planned arenas. If it comes while "
        "running, an input has the wrong dtype, or a kernel rejected the dtype, "
        "shape or layout of its arguments.",
        "For loading, align the array to 16 bytes and give each planned arena a "
        "buffer, as the code from `optrail header` does. For running, `optrail "
        "inspect model.py` names the kernel that fails.",
    ),
    "kernel-registry": Advice(
        "Kernel registration failed, error 0x15 or 0x16",
        "The runtime keeps its kernels in a registry of fixed size. With 0x15, you "
        "linked more kernels than the registry has slots. With 0x16, two libraries "
        "register the same kernel. Both abort the program before `main`.",
        "For 0x16, link only one library for each operator. For 0x15, raise "
        "`MAX_KERNEL_NUM`: a selective build makes room only for the operators that "
        "it selects.",
    ),
    "not-found": Advice(
        "Not found, error 0x20",
        "The `.pte` names something that the runtime cannot find. Usually that is a "
        "delegate's backend that is not linked in, or a weight that should be in a "
        "separate `.ptd` file.",
        "`optrail inspect model.pte` lists the delegates, and warns if a `.ptd` is "
        "needed. Link each backend with `--whole-archive`, or export without the "
        "partitioner.",
    ),
    "out-of-memory": Advice(
        "Memory allocation failed, error 0x21",
        "One of the pools of RAM that the firmware gives ExecuTorch is too small: "
        "the method allocator, the temporary allocator or a planned arena. The "
        "runtime fails even if a pool is only one byte short.",
        "`optrail budget model.pte` gives each pool's size, and `optrail header` "
        "writes the sizes as constants. Run them again after every export or "
        "upgrade. If the model is unrolled, the firmware from `optrail fit model.py` "
        "needs far less RAM.",
    ),
    "access-failed": Advice(
        "Access failed, error 0x22",
        "The runtime's data loader could not open or read the `.pte` file.",
        "Check the path, which is relative to the program's working folder. Firmware "
        "usually has no file system, so link the `.pte` in as a C array, which "
        "`optrail header` writes.",
    ),
    "invalid-program": Advice(
        "Invalid program, error 0x23",
        "The runtime cannot read the data as a `.pte`. The data is cut short, is "
        "another kind of file, or was written by a much older release of ExecuTorch.",
        "`optrail inspect model.pte` tells you which of these it is. Export with the "
        "release that the runtime was built from, and give the loader the array's "
        "full size.",
    ),
    "delegate-error": Advice(
        "A delegate failed, error 0x30 to 0x32",
        "A delegate's backend refused its part of the `.pte`. That part was written "
        "for another version (0x30), or the backend could not allocate memory "
        "(0x31), or its handle is invalid (0x32).",
        "For 0x30, export with the release that the backend was built from. For "
        "0x31, give the backend more memory. To do without the delegate, export "
        "without the partitioner.",
    ),
    "runtime-code": Advice(
        "Other runtime codes",
        "0x1 is an internal error, often in a delegate. 0x2 means that a step was "
        "left out, such as giving the runtime its `.ptd` file. 0x11 means that a "
        "feature is not implemented, 0x13 that a value has the wrong type, and 0x25 "
        "that a resource ran out.",
        "The runtime's log names the check that failed. Build the runtime with "
        "logging, or run `optrail inspect model.py`, which shows the log from a run "
        "on your computer.",
    ),
    "flash-overflow": Advice(
        "Region FLASH overflowed",
        "The code and the model's weights do not fit in flash. A common reason is "
        "linking all the portable kernels, which together need more flash than most "
        "microcontrollers have.",
        "Link only the kernels that the model calls, with the CMake flag that "
        "`optrail header` prints, and compile with `-Os`. Or use `optrail fit "
        "model.py`, which writes C that needs no runtime.",
    ),
    "ram-overflow": Advice(
        "Region RAM overflowed",
        "The firmware's static data does not fit in RAM. The large parts are usually "
        "ExecuTorch's pools, its kernel registry, and the array that holds the "
        "`.pte`, if that array is not `const`.",
        "Declare the array `const`, so that it stays in flash. Take the pools' sizes "
        "from `optrail budget`, and set `MAX_KERNEL_NUM` to shrink the registry. Or "
        "run `optrail fit model.py --ram 64K`, with your limit, to look for firmware "
        "that fits.",
    ),
}
