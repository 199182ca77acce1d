"""Kernel lists from the wheel, from an ExecuTorch checkout or from a path."""

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from optrail._base import opnames, versions
from optrail._base.errors import InputError
from optrail._kernels.entries import Kernel, read_entries

IN_WHEEL = {
    "portable": "kernels/portable/functions.yaml",
    "quantized": "kernels/quantized/quantized.yaml",
    "cortex_m": "backends/cortex_m/ops/operators.yaml",
}
IN_CHECKOUT = {
    "optimized": "kernels/optimized/optimized.yaml",
    "aten": "kernels/aten/functions.yaml",
}
#: Where `make kernel-lists` writes, in a clone of this project.
DOWNLOADS = Path(__file__).parents[3] / ".kernel-lists"
HOW_TO_GET = (
    "set EXECUTORCH_ROOT to an ExecuTorch checkout, "
    "or run `make kernel-lists` in a clone of optrail"
)

KernelSource = str | os.PathLike[str]


@dataclass(frozen=True)
class KernelList:
    """The operators that one kernel library implements.

    Supports ``in``, ``len`` and iteration over names such as ``aten::add.out``.
    """

    #: Its short name, or the path that was given.
    name: str
    _entries: dict[str, Kernel] = field(repr=False)
    _url: str = field(default="", repr=False)

    def __contains__(self, operator: str) -> bool:
        return opnames.key(operator) in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, operator: str) -> Kernel | None:
        """The entry for an operator, or None."""
        return self._entries.get(opnames.key(operator))


def checkout() -> Path | None:
    """The folder that holds the lists which the wheel omits, if there is one."""
    if root := os.environ.get("EXECUTORCH_ROOT"):
        return Path(root).expanduser()
    return DOWNLOADS if DOWNLOADS.is_dir() else None


def locate(name: str) -> Path | None:
    """Where a named list should be; None if it needs a checkout and there is none."""
    if name in IN_WHEEL:
        return versions.package_folder("executorch") / IN_WHEEL[name]
    root = checkout()
    return root / IN_CHECKOUT[name] if root else None


def kernel_list(source: KernelSource) -> KernelList:
    """One of ExecuTorch's lists by its name, or any by the path of its YAML file."""
    name, named_lists = os.fspath(source), IN_WHEEL | IN_CHECKOUT
    if not isinstance(source, str) or name not in named_lists:
        path = Path(name).expanduser()
        if not path.suffix and not os.path.exists(path):
            raise InputError(
                f"no kernel list named {name!r}: use one of "
                f"{', '.join(named_lists)}, c, or the path of a YAML file"
            )
        return _load(name, path, url="")
    relative, located = named_lists[name], locate(name)
    if located is None:
        raise InputError(f"{relative} is not in the executorch wheel: {HOW_TO_GET}")
    if name in IN_WHEEL:
        version = versions.installed("executorch")
    else:
        root = located.parents[2]  # The list is kernels/NAME/FILE in the checkout.
        if not located.is_file():
            raise InputError(f"{root} has no {relative}: {HOW_TO_GET}")
        version = _checkout_version(root)
        if mismatch := version_mismatch():
            warnings.warn(mismatch, stacklevel=2)
    # Only a release has a tag to link to.
    is_release = version.replace(".", "").isdigit()
    url = f"https://github.com/pytorch/executorch/blob/v{version}/{relative}"
    return _load(name, located, url if is_release else "")


def _load(name: str, path: Path, url: str) -> KernelList:
    in_wheel = name in IN_WHEEL and path == locate(name)
    entries: dict[str, Kernel] = {}
    for entry in read_entries(path, trusted=in_wheel):
        key = opnames.key(entry.operator)
        if key in entries and entry._signatures:
            # A second entry adds calls, unless the first already takes all.
            earlier = entries[key]._signatures
            both = earlier + entry._signatures if earlier else ()
            entry = replace(entry, _signatures=both)
        entries[key] = entry
    return KernelList(name, entries, url)


def _checkout_version(root: Path) -> str:
    try:
        text = (root / "version.txt").read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        text = "unknown"
    return versions.release(text)


def version_mismatch() -> str:
    """A warning if the checkout's version is not the wheel's; otherwise empty."""
    root, wheel = checkout(), versions.installed("executorch")
    if root is None:
        return ""
    version = _checkout_version(root)
    if version == wheel:
        return ""
    return (
        f"the ExecuTorch checkout is version {version}, but the installed wheel is "
        f"{wheel}; their kernel lists may differ"
    )


def available() -> list[KernelList]:
    """Every named list that this machine has."""
    found = []
    for name in IN_WHEEL | IN_CHECKOUT:
        path = locate(name)
        if path and path.is_file():
            found.append(kernel_list(name))
        elif path:
            warnings.warn(f"the {name} kernel list is not at {path}", stacklevel=2)
    return found


def providers(operator: str, lists: Iterable[KernelList]) -> tuple[str, ...]:
    """The names of the lists that have an operator; ``built in`` if it needs none."""
    if opnames.is_primitive(operator):
        return ("built in",)
    return tuple(kernels.name for kernels in lists if operator in kernels)
