"""One kernel call of a .pte, with its arguments looked up."""

from dataclasses import dataclass
from typing import Any, cast

from optrail._base import opnames
from optrail._pte.program import Instruction, Method, Value

#: What reading a call raises when its arguments are not those of its operator.
MISMATCHES = (
    AttributeError,
    IndexError,
    RecursionError,
    TypeError,
    ValueError,
    ZeroDivisionError,
)


@dataclass(frozen=True)
class KernelCall:
    method: Method
    instruction: Instruction

    @property
    def name(self) -> str:
        return opnames.short(self.instruction.target)

    def __getitem__(self, position: int) -> Any:
        """An argument: a tensor as its `Value`, a list as a list, a scalar as it is."""
        return self._resolved(self.instruction.arguments[position])

    def first_arguments(self, count: int) -> list[Any]:
        """The first few arguments, for unpacking under their names in the schema."""
        return [self[position] for position in range(count)]

    @property
    def source(self) -> Value:
        """The first argument, for an operator that takes a tensor there."""
        return cast(Value, self[0])

    def _resolved(self, index: int) -> Any:
        if index < 0:
            return None
        value = self.method.body.values[index]
        if value.kind in ("IntList", "TensorList", "OptionalTensorList"):
            return list(map(self._resolved, value.content))
        return value if value.kind == "Tensor" else value.content

    @property
    def tensors(self) -> list[Value]:
        """Each tensor once, in order: the inputs, then the outputs."""
        values = self.method.body.values
        indices: list[int] = []
        for index in self.instruction.arguments:
            indices += values[index].members or [index]
        distinct = [values[index] for index in dict.fromkeys(indices)]
        return [value for value in distinct if value.kind == "Tensor"]

    @property
    def out(self) -> Value:
        """The first output. A call's last argument repeats what it returns."""
        returned = self[-1]
        return cast(Value, returned[0] if isinstance(returned, list) else returned)
