"""The instructions, cycles and flash reads that ExecuTorch spends on one call."""

from typing import NamedTuple

from optrail._base import opnames
from optrail._executorch import measured, work
from optrail._executorch.measured import LEVELS, table
from optrail._pte import control
from optrail._pte.calls import MISMATCHES, KernelCall
from optrail._pte.program import Instruction, Method
from optrail._target.chip import CORTEX_M4
from optrail._target.costs import Cost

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
_STAND_INS = {name: like for like, names in _ALIKE.items() for name in names.split()}
_NATIVE_TYPES = {"float32", "bool", "uint8", "int8", "int16", "int32", "int64"}


class Price(NamedTuple):
    """Whose costs an instruction is charged, and for what."""

    kernel: str
    work: work.Work
    #: False where the costs are those of another kernel, or of another dtype.
    measured: bool = True


def price(method: Method, instruction: Instruction) -> Price:
    if instruction.kind not in ("kernel", "delegate"):
        return Price("jump", {"calls": 1})
    call = KernelCall(method, instruction)
    name = opnames.base(call.name)
    if name == "executorch_prim::et_copy_index":
        return Price(name, {"calls": 1, "bytes": call.tensors[-1].nbytes})
    if name == "executorch_prim::et_view":  # It checks as view_copy does.
        return Price("view_copy", {"calls": 1, "rank": call.out.length})
    if opnames.is_primitive(instruction.target):
        return Price("primitive", {"calls": 1})
    kernel = _STAND_INS.get(name, name)
    if kernel in work.FAMILY and measured.is_measured(instruction.target):
        try:
            loops = work.FAMILY[kernel](call)
        except MISMATCHES:
            pass  # An overload, or a damaged call, with other arguments.
        else:
            native = all(tensor.dtype in _NATIVE_TYPES for tensor in call.tensors)
            loops = {"calls": 1, "rank": max(t.length for t in call.tensors), **loops}
            return Price(kernel, loops, native and kernel == name)
    if measured.is_measured(instruction.target):
        largest = max((tensor.numel for tensor in call.tensors), default=0)
        return Price("exp", {"calls": 1, "elements": largest}, False)
    # Nothing is known of it, except that it must read its arguments.
    read = sum(tensor.nbytes for tensor in call.tensors)
    return Price("view_copy", {"calls": 1, "bytes": read}, False)


def estimate(method: Method, level: str) -> list[Cost]:
    """What each of the method's instructions takes in one call, over all its runs."""
    once = [_one_run(method, each, level) for each in method._instructions]
    runs = control.executions(method, [cycles for _, cycles, _ in once])
    return [
        Cost(*(round(figure * count) for figure in figures))
        for figures, count in zip(once, runs, strict=True)
    ]


def cost(method: Method, level: str) -> Cost:
    return Cost(*map(sum, zip(Cost(0, 0), *estimate(method, level), strict=True)))


def _one_run(method: Method, instruction: Instruction, level: str) -> list[float]:
    kernel, loops, _ = price(method, instruction)
    known, first = table("instruction_costs")[kernel], 3 * LEVELS.index(level)
    priced = [(n, known[loop][first:]) for loop, n in loops.items() if loop in known]
    figures = [sum(n * each[column] for n, each in priced) for column in range(3)]
    figures[2] += _weight_lines(KernelCall(method, instruction), kernel, loops)
    return figures


def _weight_lines(call: KernelCall, kernel: str, loops: work.Work) -> float:
    """The lines of flash that a call fetches its weights from, which no cache keeps."""
    stored = [each for each in call.tensors if each.data_index and not each.arena]
    products = sum(count for loop, count in loops.items() if loop.endswith("products"))
    line, cached = CORTEX_M4.flash_line_bytes, CORTEX_M4.cached_data_lines
    if kernel == "convolution":
        return products * 4 / line
    # These walk down a matrix's columns, so that each element is on another line.
    by_column = kernel in ("addmm", "mm", "bmm", "permute_copy")
    if by_column and any(t.length > 1 and t.nbytes > cached * line for t in stored):
        return products or call.out.numel
    read = loops.get("bytes", sum(each.nbytes for each in stored))
    return read / line if stored else 0
