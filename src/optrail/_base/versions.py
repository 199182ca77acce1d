"""Where the installed libraries are and which versions, without importing them."""

import functools
import importlib.util
import re
import warnings
from pathlib import Path

from optrail._base.errors import InputError

#: The releases of torch and executorch on which the tests and tutorials have passed.
TRIED_PAIRS = (
    ("2.13.0", "1.4.1"),
    ("2.13.0", "1.5.1"),
    ("2.14.1", "1.5.1"),
    ("2.15.0", "1.6.0"),
)
#: The same releases by package, each once.
TRIED = {
    "torch": tuple(dict.fromkeys(torch for torch, _ in TRIED_PAIRS)),
    "executorch": tuple(dict.fromkeys(executorch for _, executorch in TRIED_PAIRS)),
}


@functools.cache
def package_folder(package: str) -> Path:
    """Where torch or executorch is installed."""
    spec = importlib.util.find_spec(package)
    folders = spec.submodule_search_locations if spec else None
    # executorch is a namespace package, so a stray folder of that name can join it.
    for folder in folders or ():
        if (Path(folder) / "version.py").is_file():
            return Path(folder)
    raise InputError(f"{package} is not installed in this Python environment")


def release(version: str) -> str:
    """``1.4.1`` from ``1.4.1+cpu``."""
    return version.strip().partition("+")[0]


@functools.cache
def installed(package: str) -> str:
    """The installed release of torch or executorch, such as ``1.4.1``."""
    text = (package_folder(package) / "version.py").read_text(encoding="utf-8")
    found = re.search(r"""^__version__\s*=\s*['"](.+?)['"]""", text, re.MULTILINE)
    return release(found[1]) if found else "unknown"


def at_least(package: str, version: tuple[int, ...]) -> bool:
    numbers = tuple(int(digits) for digits in re.findall(r"\d+", installed(package)))
    return numbers >= version


def untried() -> list[str]:
    """A warning for each installed version, or pair, that optrail was not tried on."""
    messages = [
        f"{package} {installed(package)} is untried with optrail "
        f"(tried: {', '.join(tried)}); results may differ"
        for package, tried in TRIED.items()
        if installed(package) not in tried
    ]
    if messages:
        return messages
    torch, executorch = installed("torch"), installed("executorch")
    tried_on = [each for each, partner in TRIED_PAIRS if partner == executorch]
    if torch in tried_on:
        return []
    return [
        f"executorch {executorch} is untried on torch {torch}, and its runtime may "
        f"not load there; it was tried on torch {' or '.join(tried_on)}"
    ]


def warn_if_untried() -> None:
    for message in untried():
        warnings.warn(message, stacklevel=3)
