"""An entry's `arg_meta`: the dtypes and dim orders for which a kernel is registered."""

from collections.abc import Sequence
from typing import Any, NamedTuple

#: The names that kernel lists use, where they are not torch's own.
_DTYPES = {
    **{"byte": "uint8", "char": "int8", "short": "int16", "int": "int32"},
    **{"long": "int64", "half": "float16", "float": "float32", "double": "float64"},
    **{"complexhalf": "complex32", "complexfloat": "complex64"},
    "complexdouble": "complex128",
}


class Argument(NamedTuple):
    name: str
    #: Arguments with one alias must have one dtype.
    alias: str
    dtypes: tuple[str, ...]
    dim_order: tuple[int, ...]


class Signature(NamedTuple):
    arguments: tuple[Argument, ...]

    def takes(self, tensors: Sequence[tuple[str, tuple[int, ...]]]) -> bool:
        """Whether it allows a call's tensors, each a dtype and a dim order."""
        chosen: dict[str, str] = {}
        for index, argument in enumerate(self.arguments):
            if index >= len(tensors):
                return False
            dtype, dim_order = tensors[-1 if argument.name == "out" else index]
            if (
                dtype not in argument.dtypes
                or chosen.setdefault(argument.alias, dtype) != dtype
                or dim_order != argument.dim_order
            ):
                return False
        return True


def of_entry(entry: dict[str, Any]) -> tuple[Signature, ...]:
    """One signature for each of its kernels. A malformed one raises ValueError."""
    return tuple(
        Signature(tuple(_argument(entry, *item) for item in kernel["arg_meta"].items()))
        for kernel in entry["kernels"]
    )


def _argument(entry: dict[str, Any], name: str, aliases: Any) -> Argument:
    try:
        alias, order = aliases
        names = [dtype.lower() for dtype in entry["type_alias"][alias]]
        dim_order = tuple(map(int, entry["dim_order_alias"][order]))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(
            f"the `arg_meta` of `{name}` must be a pair such as [T0, D0], whose names "
            "are lists in the entry's `type_alias` and `dim_order_alias`"
        ) from None
    return Argument(name, alias, tuple(_DTYPES.get(n, n) for n in names), dim_order)
