"""What rules a .pte out for plain C, whatever its calls are."""

from collections.abc import Iterator

from optrail._compiler.errors import Unsupported
from optrail._compiler.literals import TYPES
from optrail._compiler.operators import OPERATORS
from optrail._pte import control
from optrail._pte.program import Value
from optrail._target.interface import Interface

_MOST_TENSOR_BYTES = 2**31 - 1


def require_within_limits(interface: Interface) -> None:
    """Raise `Unsupported` with every reason, unknown operators included."""
    reasons = list(_reasons(interface))
    if not reasons:
        return
    known = {*OPERATORS, *control.LATCH}
    unknown = [name for name in interface.method.operators if name not in known]
    raise Unsupported([*reasons, *(f"the operator {name}" for name in unknown)])


def as_floats(value: Value) -> Value:
    """A complex tensor as floats, with a last axis of two; any other value as it is."""
    if value.dtype != "complex64":
        return value
    shape, order = (*value.shape, 2), (*value.dim_order, value.length)
    return value._replace(dtype="float32", shape=shape, dim_order=order)


def _reasons(interface: Interface) -> Iterator[str]:
    method = interface.method
    for backend in method.delegates:
        yield f"the delegate {backend}"
    for port in interface.inputs:
        if port.dynamic:
            yield f"the dynamic input {port.position} (up to {list(port.shape)})"
    for port in interface.outputs:
        if port.dtype not in TYPES:
            yield f"the dtype {port.dtype}"
    for value in method.body.values:
        if value.kind == "Tensor":
            yield from _reasons_against(as_floats(value))
    if len(method.body.chains) > 1:
        yield "several chains of instructions"


def _reasons_against(tensor: Value) -> Iterator[str]:
    # Export makes a float64 constant of a Python number, and then casts it.
    is_number = tensor.dtype == "float64" and tensor.data_index and not tensor.arena
    if tensor.dtype not in TYPES and not is_number:
        yield f"the dtype {tensor.dtype}"
    if tensor.external:
        yield "weights in a separate .ptd file"
    if tensor.nbytes > _MOST_TENSOR_BYTES:
        yield "a tensor of 2 GB or more"
