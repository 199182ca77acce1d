"""The kernel libraries that one .pte needs, and the registry that they fill."""

from collections.abc import Iterable
from typing import NamedTuple

from optrail._base import opnames
from optrail._kernels import kernel_lists


class Library(NamedTuple):
    """One that selective build does not trim: it registers all of its kernels."""

    kernels: str
    #: The CMake option that builds it, and its CMake target.
    option: str
    target: str


QUANTIZED = Library(
    "quantized", "EXECUTORCH_BUILD_KERNELS_QUANTIZED", "quantized_ops_lib"
)
CORTEX_M = Library("cortex_m", "EXECUTORCH_BUILD_CORTEX_M", "cortex_m_ops_lib")
FURTHER = (QUANTIZED, CORTEX_M)


class Needs(NamedTuple):
    portable: tuple[str, ...]
    libraries: tuple[Library, ...]
    #: Operators that none of ExecuTorch's libraries has.
    others: tuple[str, ...]

    @property
    def portable_only(self) -> bool:
        return not (self.libraries or self.others)

    @property
    def registry_slots(self) -> int:
        whole = (kernel_lists.kernel_list(each.kernels) for each in self.libraries)
        own = len(self.portable) + len(self.others)
        return own + sum(map(len, whole)) + len(opnames.PRIMITIVES)


def needs_of(operators: Iterable[str]) -> Needs:
    portable = kernel_lists.kernel_list("portable")
    names = [name for name in operators if not opnames.is_primitive(name)]
    others, libraries = [name for name in names if name not in portable], []
    for library in FURTHER:
        kernels = kernel_lists.kernel_list(library.kernels) if others else ()
        if any(name in kernels for name in others):
            libraries.append(library)
            others = [name for name in others if name not in kernels]
    selected = tuple(name for name in names if name in portable)
    return Needs(selected, tuple(libraries), tuple(others))
