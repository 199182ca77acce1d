"""The kernel libraries that one .pte needs, and the registry that they fill."""

from collections.abc import Iterable
from typing import NamedTuple

from optrail._base import opnames
from optrail._kernels import kernel_lists


class Library(NamedTuple):
    """A kernel library that selective build does not trim: it registers all it has."""

    #: The name of its kernel list.
    kernels: str
    #: The CMake option that builds it, and its CMake target.
    option: str
    target: str


QUANTIZED = Library(
    "quantized", "EXECUTORCH_BUILD_KERNELS_QUANTIZED", "quantized_ops_lib"
)
CORTEX_M = Library("cortex_m", "EXECUTORCH_BUILD_CORTEX_M", "cortex_m_ops_lib")
OPTIONAL_LIBRARIES = (QUANTIZED, CORTEX_M)


class Needs(NamedTuple):
    """Where the kernels for a file's operators come from."""

    #: Operators that the portable library has.
    portable: tuple[str, ...]
    #: The optional libraries that have some of the rest.
    libraries: tuple[Library, ...]
    #: Operators that none of ExecuTorch's libraries has.
    others: tuple[str, ...]

    @property
    def portable_only(self) -> bool:
        return not (self.libraries or self.others)

    @property
    def registry_slots(self) -> int:
        """How many kernels the firmware registers."""
        slots = len(opnames.PRIMITIVES) + len(self.portable) + len(self.others)
        for library in self.libraries:
            slots += len(kernel_lists.kernel_list(library.kernels))
        return slots


def needs_of(operators: Iterable[str]) -> Needs:
    """Sort operators by the library that has their kernels."""
    portable = kernel_lists.kernel_list("portable")
    names = [name for name in operators if not opnames.is_primitive(name)]
    others = [name for name in names if name not in portable]
    libraries = []
    for library in OPTIONAL_LIBRARIES:
        if not others:
            break
        kernels = kernel_lists.kernel_list(library.kernels)
        if any(name in kernels for name in others):
            libraries.append(library)
            others = [name for name in others if name not in kernels]
    selected = tuple(name for name in names if name in portable)
    return Needs(selected, tuple(libraries), tuple(others))
