"""A model's inputs, with the sizes from --shape and the values from --set."""

import math
import operator
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper

from optrail._base.errors import InputError
from optrail._onnx.protos import DTYPES, shown, type_name

#: Hundreds of times the RAM of any Cortex-M4.
_MOST_ELEMENTS = 1 << 26
_TRUTH_VALUES = {"true": 1, "false": 0}


class Input(NamedTuple):
    name: str
    dtype: np.dtype
    #: A size, or for an open axis its name or "?". None if even the rank is open.
    axes: tuple[int | str, ...] | None

    def __str__(self) -> str:
        axes = "..." if self.axes is None else ", ".join(map(str, self.axes))
        return f"`{shown(self.name)}` [{axes}]"

    @property
    def is_open(self) -> bool:
        return self.axes is None or any(isinstance(size, str) for size in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes, once none is open."""
        assert self.axes is not None
        return tuple(map(int, self.axes))


class Inputs(NamedTuple):
    #: Those that each call takes, in the file's order.
    varying: list[Input]
    #: The value of each one that was made a constant.
    constants: dict[str, np.ndarray]


def inputs_of(graph: GraphProto, shapes: Any, values: Any) -> Inputs:
    """``shapes`` and ``values`` are what the user gave, by the inputs' names."""
    stored = {tensor.name for tensor in graph.initializer}
    declared = {it.name: _declared(it) for it in graph.input if it.name not in stored}
    shapes = _by_input("--shape", shapes, declared)
    values = _by_input("--set", values, declared)
    named_sizes: dict[str, int] = {}
    given = {
        name: _with_shape(declared[name], sizes, named_sizes)
        for name, sizes in shapes.items()
    }
    inputs = [
        given.get(name) or _with_named_sizes(port, named_sizes)
        for name, port in declared.items()
    ]
    constants = {
        it.name: _constant(it, values[it.name]) for it in inputs if it.name in values
    }
    varying = [port for port in inputs if port.name not in constants]
    _require_fixed(varying)
    if not varying:
        raise InputError("the model has no input left for a call to take")
    return Inputs(varying, constants)


def examples(inputs: Iterable[Input], lowest: float) -> list[np.ndarray]:
    """Seeded floats from ``lowest`` to 1. Integers are 0, which is a valid index."""
    random = np.random.default_rng(0)
    return [
        np.asarray(random.uniform(lowest, 1, port.shape), port.dtype)
        if port.dtype.kind == "f"
        else np.zeros(port.shape, port.dtype)
        for port in inputs
    ]


def _declared(port: ValueInfoProto) -> Input:
    name, tensor = shown(port.name), port.type.tensor_type
    if not port.type.HasField("tensor_type"):
        raise InputError(
            f"the input `{name}` is no tensor, and firmware takes only those"
        )
    if tensor.elem_type not in DTYPES:
        raise InputError(
            f"the input `{name}` is {type_name(tensor.elem_type)}, and optrail takes "
            f"{', '.join(map(type_name, DTYPES))}"
        )
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if not tensor.HasField("shape"):
        return Input(port.name, dtype, None)
    axes = [
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else shown(axis.dim_param) or "?"
        for axis in tensor.shape.dim
    ]
    return Input(port.name, dtype, tuple(axes))


def _by_input(flag: str, given: Any, inputs: Mapping[str, Input]) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(
            f"{flag.lstrip('-')} must be a dict with the inputs' names as keys, not a "
            f"{type(given).__name__}"
        )
    for name in given:
        if name not in inputs:
            raise InputError(
                f"{flag} names `{name}`, which is no input. The inputs are "
                f"{', '.join(map(str, inputs.values()))}"
            )
    return given


def _with_shape(port: Input, given: Any, named_sizes: dict[str, int]) -> Input:
    """The input with these sizes. Those of its named axes go into ``named_sizes``."""
    try:
        if isinstance(given, str):
            sizes = tuple(int(size) for size in given.split(",") if given)
        else:
            sizes = tuple(map(operator.index, given))
    except (TypeError, ValueError):
        raise InputError(
            f"--shape gives {port} the sizes {given!r}; write whole numbers with "
            "commas between them, such as 1,576"
        ) from None
    gives = f"--shape gives {port} the sizes {list(sizes)}"
    if any(size < 1 for size in sizes):
        raise InputError(f"{gives}, but each must be 1 or more")
    if port.axes is not None and len(port.axes) != len(sizes):
        raise InputError(f"{gives}, but its rank is {len(port.axes)}")
    for number, (axis, size) in enumerate(zip(port.axes or (), sizes, strict=False)):
        if isinstance(axis, int) and axis != size:
            raise InputError(f"{gives}, but the file fixes axis {number} at {axis}")
        if isinstance(axis, str) and axis != "?":
            named_sizes.setdefault(axis, size)
    return port._replace(axes=sizes)


def _with_named_sizes(port: Input, named_sizes: Mapping[Any, int]) -> Input:
    """In ONNX, axes of one name have one size."""
    if port.axes is None:
        return port
    return port._replace(axes=tuple(named_sizes.get(axis, axis) for axis in port.axes))


def _require_fixed(inputs: list[Input]) -> None:
    if still_open := [port for port in inputs if port.is_open]:
        flags = " ".join(map(_shape_flag, still_open))
        raise InputError(
            f"the file leaves axes open in {' and '.join(map(str, still_open))}, and "
            f"firmware needs every size. Add {flags}, with a size in place of each N"
        )
    for port in inputs:
        if math.prod(port.shape) > _MOST_ELEMENTS:
            raise InputError(
                f"the input {port} has more than {_MOST_ELEMENTS:,} elements"
            )


def _shape_flag(port: Input) -> str:
    axes = ("N", "...") if port.axes is None else port.axes
    sizes = [
        str(axis) if axis == "..." or isinstance(axis, int) else "N" for axis in axes
    ]
    return "--shape " + shlex.quote(f"{shown(port.name)}={','.join(sizes)}")


def _constant(port: Input, given: Any) -> np.ndarray:
    """One number fills the whole input. Otherwise each element needs one."""
    gives = f"--set gives {port} the value {given!r}"
    try:
        parts = map(_number, given.split(",")) if isinstance(given, str) else None
        numbers = np.asarray(given if parts is None else list(parts))
        with np.errstate(all="ignore"):
            cast = numbers.astype(port.dtype)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{gives}, which is no number or list of numbers") from None
    is_rounded = port.dtype.kind == "f" and np.isfinite(cast).all()
    if numbers.dtype.kind not in "biuf" or not (is_rounded or (cast == numbers).all()):
        raise InputError(f"{gives}, which {port.dtype} cannot hold")
    _require_fixed([port])
    if cast.size == 1:
        return np.full(port.shape, cast.item(), port.dtype)
    if cast.size != math.prod(port.shape):
        raise InputError(f"{gives}; give one number, or one for each element")
    return cast.reshape(port.shape)


def _number(text: str) -> float:
    if text.strip().lower() in _TRUTH_VALUES:
        return _TRUTH_VALUES[text.strip().lower()]
    try:
        return int(text)
    except ValueError:
        return float(text)
