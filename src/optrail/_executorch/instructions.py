"""The instructions, cycles and flash reads that ExecuTorch spends on one call."""

from typing import NamedTuple

from optrail._base import opnames
from optrail._executorch import measured, work
from optrail._executorch.measured import LEVELS, table
from optrail._pte import control
from optrail._pte.calls import MISMATCHES, KernelCall
from optrail._pte.program import Instruction, Method
from optrail._target.chip import Chip, Flash
from optrail._target.costs import Cost, total

#: A measured kernel, and the unmeasured ones whose loops are most like its own.
_ALIKE = {
    "abs": "isinf isnan sign _conj_physical",
    "add": "rsub",
    "amax": "amin",
    "argmax": "argmin",
    "bitwise_not": "logical_not",
    "cat": "stack",
    "copy_": "copy",
    "div": "floor_divide fmod remainder",
    "dim_order_ops::_to_dim_order_copy": "_to_copy",
    "exp": "expm1 logit",
    "flip": "roll scatter scatter_add",
    "floor": "ceil round trunc",
    "full": "empty ones zeros dim_order_ops::_empty_dim_order",
    "full_like": "fill",
    "gt": "ge le ne",
    "index_put": "index_put_",
    "log": "log2 log10 rand randn",
    "max": "min",
    "maximum": "bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor "
    "bitwise_left_shift bitwise_right_shift",
    "native_group_norm": "_native_batch_norm_legit",
    "permute_copy": "as_strided_copy diagonal_copy pixel_shuffle pixel_unshuffle "
    "t_copy transpose_copy unfold_copy",
    "sigmoid": "glu",
    "slice_copy": "narrow_copy",
    "slice_scatter": "select_scatter",
    "split_with_sizes_copy": "split_copy unbind_copy",
    "sum": "prod",
    "tanh": "acos acosh asin asinh atan atan2 atanh cosh sinh tan",
    "upsample_bilinear2d": "_upsample_bilinear2d_aa grid_sampler_2d",
    "upsample_nearest2d": "reflection_pad1d reflection_pad2d reflection_pad3d "
    "replication_pad1d replication_pad2d replication_pad3d",
    "var": "var_mean",
    "view_copy": "clone detach_copy lift_fresh_copy view_as_real_copy",
    "where": "masked_fill",
}
#: For each unmeasured kernel, the measured one whose costs it is charged.
_STAND_INS = {
    name: stand_in for stand_in, names in _ALIKE.items() for name in names.split()
}
#: The types whose kernels cost about what the measured float32 ones do.
_NATIVE_TYPES = {"float32", "bool", "uint8", "int8", "int16", "int32", "int64"}
_FLOAT_BYTES = 4


class _FractionalCost(NamedTuple):
    """A `Cost` that is not rounded: of one iteration, or one run of an instruction."""

    instructions: float
    cycles: float
    narrow_misses: float
    wide_misses: float


class Price(NamedTuple):
    """Which measured kernel an instruction is charged as, and for how much work."""

    #: A key of instruction_costs.json.
    kernel: str
    work: work.Work
    #: False where the costs are those of another kernel, or of another dtype.
    measured: bool = True


def price(method: Method, instruction: Instruction) -> Price:
    """Choose the kernel whose costs an instruction is charged, and count its loops."""
    if instruction.kind not in ("kernel", "delegate"):
        return Price("jump", {"calls": 1})
    call = KernelCall(method, instruction)
    name = opnames.base(call.name)
    if name == "executorch_prim::et_copy_index":
        copied = call.tensors[-1]
        return Price(name, {"calls": 1, "bytes": copied.nbytes})
    if name == "executorch_prim::et_view":  # It checks as view_copy does.
        return Price("view_copy", {"calls": 1, "rank": call.out.length})
    if opnames.is_primitive(instruction.target):
        return Price("primitive", {"calls": 1})
    if not measured.is_measured(instruction.target):
        # Nothing is known of it, except that it must read its arguments.
        read = sum(tensor.nbytes for tensor in call.tensors)
        return Price("view_copy", {"calls": 1, "bytes": read}, measured=False)
    kernel = _STAND_INS.get(name, name)
    loops = _count_loops(kernel, call)
    if loops is None:  # Charge it as an elementwise kernel of middling cost.
        largest = max((tensor.numel for tensor in call.tensors), default=0)
        return Price("exp", {"calls": 1, "elements": largest}, measured=False)
    rank = max(tensor.length for tensor in call.tensors)
    is_native = all(tensor.dtype in _NATIVE_TYPES for tensor in call.tensors)
    loops = {"calls": 1, "rank": rank, **loops}
    return Price(kernel, loops, measured=is_native and kernel == name)


def _count_loops(kernel: str, call: KernelCall) -> work.Work | None:
    """How often each of a kernel's loops runs in a call; None if that is not known."""
    if kernel not in work.FAMILY:
        return None
    try:
        return work.FAMILY[kernel](call)
    except MISMATCHES:
        return None  # An overload, or a damaged call, with other arguments.


def estimate(method: Method, level: str, chip: Chip) -> list[Cost]:
    """What each of the method's instructions takes in one call, over all its runs."""
    once = [_one_run(method, each, level, chip) for each in method.body.instructions]
    runs = control.executions(method, [run.cycles for run in once])
    return [
        Cost(
            round(run.instructions * count),
            round(run.cycles * count),
            round(run.narrow_misses * count),
            round(run.wide_misses * count),
        )
        for run, count in zip(once, runs, strict=True)
    ]


def cost(method: Method, level: str, chip: Chip) -> Cost:
    """What one call of the method takes, in the build with this optimisation level."""
    return total(estimate(method, level, chip))


def _one_run(
    method: Method, instruction: Instruction, level: str, chip: Chip
) -> _FractionalCost:
    charged = price(method, instruction)
    costs_by_loop = table("instruction_costs")[charged.kernel]
    call = KernelCall(method, instruction)
    instructions = cycles = 0.0
    narrow_misses = _weight_reads(call, charged, chip.narrow_flash)
    wide_misses = _weight_reads(call, charged, chip.wide_flash)
    for loop, iterations in charged.work.items():
        if loop in costs_by_loop:
            iteration = _at_level(costs_by_loop[loop], level)
            instructions += iterations * iteration.instructions
            cycles += iterations * iteration.cycles
            narrow_misses += iterations * iteration.narrow_misses
            wide_misses += iterations * iteration.wide_misses
    return _FractionalCost(instructions, cycles, narrow_misses, wide_misses)


def _at_level(row: list[float], level: str) -> _FractionalCost:
    """One iteration's cost, weights aside, from a row that has each level's in turn."""
    figures = len(_FractionalCost._fields)
    start = figures * LEVELS.index(level)
    return _FractionalCost(*row[start : start + figures])


def _weight_reads(call: KernelCall, charged: Price, flash: Flash) -> float:
    """How often a call reads the flash for its weights, which no cache keeps."""
    cache_bytes = flash.cached_data_lines * flash.line_bytes
    weights = [each for each in call.tensors if each.data_index and not each.arena]
    products = sum(
        count for loop, count in charged.work.items() if loop.endswith("products")
    )
    if charged.kernel == "convolution":
        return products * _FLOAT_BYTES / flash.read_bytes
    if not weights:
        return 0
    # These walk down a matrix's columns, so that each element is on another line.
    by_column = charged.kernel in ("addmm", "mm", "bmm", "permute_copy")
    matrices = [weight for weight in weights if weight.length > 1]
    if by_column and any(matrix.nbytes > cache_bytes for matrix in matrices):
        return products or call.out.numel
    bytes_read = charged.work.get("bytes", sum(weight.nbytes for weight in weights))
    return bytes_read / flash.read_bytes
