"""The CMake arguments and libraries that build ExecuTorch for one .pte."""

from optrail._base import opnames
from optrail._base.errors import InputError
from optrail._kernels.libraries import OPTIONAL_LIBRARIES, needs_of
from optrail._pte.program import Pte


def build_flags(pte: Pte) -> list[str]:
    """The CMake arguments that build the kernels of this file, and no others."""
    for operator in pte.operators:
        if opnames.from_yaml(operator) != operator:
            raise InputError(f"the .pte names an impossible operator: {operator!r}")
    needs = needs_of(pte.operators)
    if needs.portable_only:  # Then the selection sizes the registry by itself.
        return [_selection(pte.operators)]
    return [_selection(list(needs.portable)), *_registry_flags(pte)]


def complete_flags(pte: Pte) -> list[str]:
    """`build_flags`, always with the libraries' switches and the registry's size.

    A build needs those under a CMake preset, or if the file has no operators.
    """
    return list(dict.fromkeys(build_flags(pte) + _registry_flags(pte)))


def registry_size_flag(pte: Pte) -> str:
    """The argument that gives every linked kernel a slot in the registry.

    A kernel with no slot aborts the firmware before `main`.
    """
    return f"-DMAX_KERNEL_NUM={needs_of(pte.operators).registry_slots}"


def libraries(pte: Pte) -> list[str]:
    """The CMake targets that the firmware must link."""
    needs = needs_of(pte.operators)
    targets = ["executorch"]  # This has the primitive operators.
    selects_kernels = needs.portable or (needs.portable_only and pte.operators)
    if selects_kernels:
        targets.append("executorch_kernels")
    return targets + [library.target for library in needs.libraries]


def also_needed(pte: Pte) -> list[str]:
    """Notes on what the user must link by hand: other kernels, and delegates."""
    needs, notes = needs_of(pte.operators), []
    if needs.others:
        notes.append(
            f"also link a library that has {', '.join(needs.others)}, and raise "
            "MAX_KERNEL_NUM by any other kernels that it registers"
        )
    backends = sorted({name for method in pte.methods for name in method.delegates})
    if backends:
        notes.append(f"also build and link the delegate {', '.join(backends)}")
    return notes


def _selection(operators: list[str]) -> str:
    """The argument that builds just these portable kernels."""
    if not operators:
        # An empty list would switch selection off, and so build every kernel.
        return "-DEXECUTORCH_BUILD_PORTABLE_OPS=OFF"
    return f"-DEXECUTORCH_SELECT_OPS_LIST={','.join(operators)}"


def _registry_flags(pte: Pte) -> list[str]:
    """The switch of each optional library, and the size of the registry."""
    needed = needs_of(pte.operators).libraries
    switches = [
        f"-D{library.option}={'ON' if library in needed else 'OFF'}"
        for library in OPTIONAL_LIBRARIES
    ]
    return [*switches, registry_size_flag(pte)]
