"""The numbers on which each elementwise function may be at its slowest."""

from collections.abc import Sequence
from itertools import product
from math import nan

from optrail._compiler.ir.formulas import Formula
from optrail._compiler.ir.slow_inputs import SlowInputs
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.literals import FLOAT


def _both_signs(*sizes: float) -> tuple[float, ...]:
    return tuple(sign * size for size in sizes for sign in (1, -1))


#: On floats, these have no branch.
_STEADY = "abs add add_scaled blend cast div mul neg normalize reciprocal square sub"
#: These only compare, so one number on each side of every bound will do.
_COMPARING = """
    clamp eq ge gt isinf isnan le leaky_relu logical_and logical_not logical_or
    logical_xor lt maximum minimum ne relu sign where"""
_CANDIDATES = {
    **dict.fromkeys(_COMPARING.split(), (*_both_signs(1e30), 0, nan)),
    # Large arguments take a short cut.
    **dict.fromkeys(("exp", "sigmoid", "tanh"), _both_signs(0.3)),
    # A tiny argument is scaled up first.
    **dict.fromkeys(("log", "log2", "log10", "rsqrt", "sqrt"), (1e-35, 0.3)),
}
#: For the rest: a number in each range that some function treats apart, and in each
#: eighth of a circle.
_ANY_FLOATS = _both_signs(
    *(1e-35, 0.3, 0.6, 0.99, 1.5, 2, 2.5, 3.5, 4.5, 5, 6, 7, 15, 25, 1e12, 3.4e38)
)
#: The largest angles take a path of their own, so these too lie in each eighth.
_HUGE_ANGLES = _both_signs(
    1e38, 1.01e38, 1.02e38, 1.03e38, 1.04e38, 1.06e38, 1.07e38, 1.13e38
)
_CANDIDATES |= dict.fromkeys(("cos", "sin", "tan"), (*_ANY_FLOATS, *_HUGE_ANGLES))
#: The C library divides, and converts to float, in a time that depends on the digits.
_ANY_INTEGERS = (0, *_both_signs(1, 3, 2**31 - 1, 2**33 + 1, 2**63 - 1))
#: While one operand goes through its candidates, the others hold each of these. The
#: longest divisions are of the largest number by a small one, and a power is slowest
#: on a tiny base or with a large odd exponent.
_PARTNERS = {
    **dict.fromkeys(("div_floor", "fmod", "remainder"), (3.4e38, -3.4e38)),
    "atan2": (1, -1),
    "pow": (1e-35, -1e-35, 25),
}
_INTEGER_PARTNERS = (3, -(2**63 - 1))


def can_be_priced(formula: Formula) -> bool:
    """Whether numbers that are planted in its operands reach its slowest path.

    They do if only one function has a choice of long paths, and reads them directly.
    """
    simple = [*_STEADY.split(), *_COMPARING.split()]
    others = [part for part in formula.parts() if part.function not in simple]
    arguments = [argument for part in others for argument in part.arguments]
    return len(others) <= 1 and all(isinstance(each, int) for each in arguments)


def slow_elements(
    formula: Formula, result: Tensor, operands: Sequence[Tensor]
) -> SlowInputs:
    """Candidates for a call of the formula. ``operands`` leaves out its literals."""
    functions = [part.function for part in formula.parts()]
    if all(each.dtype == FLOAT for each in (result, *operands)):
        functions = [each for each in functions if each not in _STEADY.split()]
    found = []
    for function, (varied, operand) in product(functions, enumerate(operands)):
        numbers = _candidates(function, operand.dtype)
        for number, partner in product(numbers, _partners(function, operand.dtype)):
            fillings = [partner] * len(operands)
            fillings[varied] = number
            found.append(tuple(fillings))
    return tuple(dict.fromkeys(found))


def _candidates(function: str, dtype: str) -> Sequence[float]:
    if dtype == "bool":
        return 0, 1
    if dtype != FLOAT:
        return _ANY_INTEGERS
    if function in _STEADY.split():
        return (1,)
    if function in ("div_floor", "fmod", "remainder"):
        return _both_signs(1.5e-45, 3.4e38)
    return _CANDIDATES.get(function, _ANY_FLOATS)


def _partners(function: str, dtype: str) -> Sequence[float]:
    if dtype in (FLOAT, "bool"):
        return _PARTNERS.get(function, (1,))
    return _INTEGER_PARTNERS
