"""What an elementwise operator computes for each element."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from optrail._compiler.literals import FLOAT


class Formula(NamedTuple):
    """A C function of single elements, applied to operands or to other formulas."""

    #: Without its ending, such as ``add``.
    function: str
    on_integers: bool
    #: A number stands for the operator's operand in that place.
    arguments: tuple[Formula | int, ...]

    @property
    def c_function(self) -> str:
        # Logic is the same on both.
        if self.on_integers and not self.function.startswith("logical"):
            return f"{self.function}_of_int"
        return f"{self.function}_of"

    @property
    def scalar_type(self) -> str:
        """The type in which it takes an operand that is a number."""
        return "int64" if self.on_integers else FLOAT

    def parts(self) -> Iterator[Formula]:
        """Itself and the formulas in it, in the order in which they are computed."""
        for argument in self.arguments:
            if isinstance(argument, Formula):
                yield from argument.parts()
        yield self

    def substituted(self, operands: Sequence[Formula | int]) -> Formula:
        """The same, with each operand's number replaced by that item."""
        arguments = tuple(
            each.substituted(operands) if isinstance(each, Formula) else operands[each]
            for each in self.arguments
        )
        return self._replace(arguments=arguments)

    def in_c(self, operands: Sequence[str]) -> str:
        arguments = (
            each.in_c(operands) if isinstance(each, Formula) else operands[each]
            for each in self.arguments
        )
        return f"{self.c_function}({', '.join(arguments)})"
