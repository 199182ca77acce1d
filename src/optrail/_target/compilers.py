"""The compilers that build for a Cortex-M4 with its FPU, and for this machine."""

import functools
import importlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from optrail._base.errors import InputError
from optrail._target.chip import CORTEX_M4, Chip

COMPILERS = ("gcc", "zig")
_GCC = "arm-none-eabi-gcc"
# -P, or a ziglang.py in the working folder would stand in for the package.
_ZIG = (sys.executable, "-P", "-m", "ziglang", "cc")
#: They change no code, and tell which layer each call belongs to.
_LINE_NUMBERS = "-g1"
_INSTALL = "install optrail with its extra, as optrail[emulator]"


class Unavailable(InputError):
    """Something that measuring needs is not installed."""


@dataclass(frozen=True)
class Compiler:
    #: Its name, version and optimization, for a reader.
    label: str
    #: Each is tried if the one before it leaves a symbol undefined.
    commands: tuple[tuple[str, ...], ...]
    #: What it builds for; None for this machine.
    chip: Chip | None = None


def find_compiler(choice: str | None = None, chip: Chip = CORTEX_M4) -> Compiler:
    """``gcc``, ``zig``, or with None the first of them that is installed."""
    require_known(choice)
    missing = [m for m in ("unicorn", "elftools", "capstone") if not _installed(m)]
    if missing:
        raise Unavailable(f"the emulator is not installed: {_INSTALL}")
    path = shutil.which(_GCC) if choice != "zig" else None
    if path and (gcc := _gcc(path, chip)):
        return gcc
    if choice == "gcc":
        raise InputError(f"no {_GCC} with newlib-nano is on the PATH")
    if not _installed("ziglang"):
        raise Unavailable(f"no compiler for the Cortex-M4 is installed: {_INSTALL}")
    return _zig(chip)


def host_compiler() -> Compiler:
    """This machine's ``cc``, or else zig."""
    # Only the source may fuse a multiply and an add, as on the chip.
    flags = ("-O2", "-ffp-contract=off")
    if path := shutil.which("cc"):
        # With -pipe, large weights are assembled while they are still being compiled.
        return Compiler("cc -O2", ((path, *flags, "-pipe"),))
    if not _installed("ziglang"):
        raise Unavailable(f"no C compiler for this machine is installed: {_INSTALL}")
    return Compiler("zig -O2", ((*_ZIG, *flags),))


def _installed(module: str) -> bool:
    """Whether it imports: a package may be there, and yet fail to load."""
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True


def require_known(choice: str | None) -> None:
    if choice not in (None, *COMPILERS):
        raise InputError(f"the compiler is gcc or zig, not {choice!r}")


def _gcc(path: str, chip: Chip) -> Compiler | None:
    # Debian packs the compiler and its C library separately.
    if not os.path.isabs(_answer_of(path, "-print-file-name=nano.specs")):
        return None
    flags = f"{chip.flags} -O2 {_LINE_NUMBERS} --specs=nano.specs -nostartfiles"
    label = f"{_GCC} {_answer_of(path, '-dumpfullversion')} -O2"
    return Compiler(label, ((path, *flags.split()),), chip)


@functools.cache
def _answer_of(program: str, flag: str) -> str:
    return subprocess.run(
        [program, flag], capture_output=True, text=True
    ).stdout.strip()


def _zig(chip: Chip) -> Compiler:
    from importlib.metadata import version

    flags = f"-O2 {_LINE_NUMBERS} -fomit-frame-pointer -fno-unwind-tables"
    headers = ("-isystem", str(Path(__file__).parent))
    command = (*_ZIG, *chip.zig_flags.split(), *flags.split(), *headers)
    # zig compiles its support library on first use, in 12 s. Few models need it.
    commands = (*command, "-nostdlib"), command
    return Compiler(f"zig {version('ziglang')} -O2", commands, chip)
