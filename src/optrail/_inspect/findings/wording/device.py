"""Errors that `inspect` cannot meet: of a script, of a firmware build, of a device."""

from optrail._inspect.findings.wording.common import Advice

ELSEWHERE = {
    "export-for-training": Advice(
        "cannot import name 'export_for_training'",
        "`torch.export.export_for_training` has been removed from PyTorch.",
        "Call `torch.export.export` once in its place, with the same arguments.",
    ),
    "harmless-weights": Advice(
        "The flat weights were assigned during export",
        "A recurrent layer refreshes its own list of weights, `_flat_weights`, and "
        "export takes that for state. The warning is harmless.",
        "Change nothing. If the warning also names an attribute of yours, make that "
        "one a registered buffer.",
    ),
    "extra-argument": Advice(
        "forward() takes 2 positional arguments but 3 were given",
        "A module was called with more arguments than its `forward` takes. Python "
        "counts `self` as one.",
        "Give export one example for each argument. Wrap a tuple that is one argument, "
        "as in `(x, (h, c))`.",
    ),
    "fused-cell": Advice(
        "Could not run 'aten::_thnn_fused_lstm_cell'",
        "On a device such as DirectML, `nn.LSTM` and `nn.GRU` call a fused cell. The "
        "device lacks it and falls back to the CPU, which lacks it too.",
        "Run that layer on the CPU, or register a decomposition of the cell for the "
        "device, as the guide's dispatcher tutorial does.",
    ),
    "static-size": Advice(
        "Not supported, error 0x10",
        "Usually a tensor had to change its size and could not: the input's shape is "
        "not the example's, or it is past the bound of its `Dim`.",
        "Pass the shape that was exported, or export with `dynamic_shapes` and a "
        "`Dim(name, max=...)` that covers every size.",
    ),
    "invalid-argument": Advice(
        "Invalid argument, error 0x12",
        "While loading, the model's array is misaligned, or the method was given too "
        "few arenas. While running, an input has the wrong dtype, or a kernel rejected "
        "the dtype, shape or layout of its arguments.",
        "Align the array to 16 bytes and give each planned arena a buffer, as `optrail "
        "header` does. For a kernel, `optrail inspect model.py` names it.",
    ),
    "kernel-registry": Advice(
        "Kernel registration failed, error 0x15 or 0x16",
        "More kernels were linked than the registry has slots (0x15), or two libraries "
        "register the same one (0x16). Either aborts before `main`.",
        "Link only one library for each operator. Selective build sizes the registry "
        "for its own operators, so set `MAX_KERNEL_NUM` if you link any others.",
    ),
    "not-found": Advice(
        "Not found, error 0x20",
        "The runtime lacks something that the file names: usually a delegate's backend "
        "that is not linked in, or a weight of its `.ptd`.",
        "`optrail inspect model.pte` lists the delegates and warns of a `.ptd`. Link "
        "each backend with `--whole-archive`, or export without the partitioner.",
    ),
    "out-of-memory": Advice(
        "Memory allocation failed, error 0x21",
        "A pool is too small: the method allocator while loading, or the temporary "
        "allocator or a planned arena. One byte too few is enough.",
        "`optrail budget model.pte` gives each pool's size, and `optrail header` "
        "writes them as constants. Redo that after every export or upgrade. If the "
        "model is unrolled, `optrail fit model.py` needs far less.",
    ),
    "access-failed": Advice(
        "Access failed, error 0x22",
        "The data loader could not open or read the file.",
        "Check the path, from the program's working folder. Firmware has no files: "
        "link the model as an array, which `optrail header` writes.",
    ),
    "invalid-program": Advice(
        "Invalid program, error 0x23",
        "The data is not a whole `.pte` that this runtime reads: it is cut short, is "
        "another kind of file, or came from a much older release.",
        "`optrail inspect model.pte` tells which. Export with the release that the "
        "runtime was built from, and pass the array's full size.",
    ),
    "delegate-error": Advice(
        "A delegate failed, error 0x30 to 0x32",
        "A backend refused its part of the file: it is of another version (0x30), "
        "could not allocate (0x31), or lost its handle (0x32).",
        "Export with the release that the backend was built from, and give it more "
        "memory; or export without the partitioner.",
    ),
    "runtime-code": Advice(
        "Other runtime codes",
        "0x1 is an internal error, often of a delegate. 0x2 is a missing step, "
        "such as loading without the `.ptd`. 0x11 is not implemented, 0x13 a "
        "value of the wrong type, and 0x25 a lack of resources.",
        "Build the runtime with logging, which names the check that failed, or run "
        "`optrail inspect model.py`, which shows that log.",
    ),
    "flash-overflow": Advice(
        "Region FLASH overflowed",
        "The code and the model do not fit in flash. All portable kernels together "
        "are larger than most microcontrollers.",
        "Link only the model's kernels, with the flag that `optrail budget` prints, "
        "and compile with `-Os`. `optrail fit model.py` needs no runtime.",
    ),
    "ram-overflow": Advice(
        "Region RAM overflowed",
        "Static data does not fit in RAM: the pools, the kernel registry, or a model "
        "array that is not `const`.",
        "Declare the array `const`, size the pools by `optrail budget`, and set "
        "`MAX_KERNEL_NUM`. `optrail fit model.py --ram 64K` seeks a form that fits.",
    ),
}
