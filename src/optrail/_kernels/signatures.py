"""An entry's `arg_meta`: the dtypes and dim orders for which a kernel is registered."""

from collections.abc import Sequence
from typing import Any, NamedTuple

#: The names that kernel lists use, where they are not torch's own.
_DTYPES = {
    "byte": "uint8",
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "complexhalf": "complex32",
    "complexfloat": "complex64",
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
        if len(tensors) < len(self.arguments):
            return False
        dtype_of_alias: dict[str, str] = {}
        for index, argument in enumerate(self.arguments):
            dtype, dim_order = tensors[-1] if argument.name == "out" else tensors[index]
            if dtype not in argument.dtypes or dim_order != argument.dim_order:
                return False
            dtype_of_alias.setdefault(argument.alias, dtype)
            if dtype != dtype_of_alias[argument.alias]:
                return False
        return True


def of_entry(entry: dict[str, Any]) -> tuple[Signature, ...]:
    """A signature for each of an entry's kernels. A malformed one raises ValueError."""
    signatures = []
    for kernel in entry["kernels"]:
        meta = kernel["arg_meta"]
        arguments = [_argument(entry, name, aliases) for name, aliases in meta.items()]
        signatures.append(Signature(tuple(arguments)))
    return tuple(signatures)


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
    dtypes = tuple(_DTYPES.get(dtype, dtype) for dtype in names)
    return Argument(name, alias, dtypes, dim_order)
