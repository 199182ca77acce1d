"""Builds a model's C as readers do: with any compiler and flags, for any core."""

import sys
from dataclasses import replace

import pytest
from c_host import STRICT, succeed, write
from support import tool

from optrail._target import host
from optrail._target.compilers import Compiler, find_compiler
from optrail._target.image import build

#: Each core's flags for GCC and Clang, and its name for zig.
CORES = {
    "m4": ("-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16", "m4+vfp4d16sp"),
    "m0": ("-mcpu=cortex-m0plus -mfloat-abi=soft", "m0plus"),
    "m7": ("-mcpu=cortex-m7 -mfloat-abi=hard -mfpu=fpv5-d16", "m7+fp_armv8d16"),
    "m33": ("-mcpu=cortex-m33 -mfloat-abi=hard -mfpu=fpv5-sp-d16", "m33+fp_armv8d16sp"),
}


def command(compiler, core):
    """The start of a command line for one of `CORES`, or for "pc"."""
    zig = [sys.executable, "-m", "ziglang", "cc", "-fno-sanitize=undefined"]
    if core == "pc":
        return zig if compiler == "zig" else [tool(compiler)]
    flags, zig_name = CORES[core]
    if compiler == "zig":
        abi = "eabi" if core == "m0" else "eabihf"
        bare = ["-target", f"thumb-freestanding-{abi}", f"-mcpu=cortex_{zig_name}"]
        return [*zig, *bare, "-fno-unwind-tables", "-fno-stack-protector"]
    if compiler == "gcc":
        return [tool("arm-none-eabi-gcc"), "-mthumb", *flags.split()]
    return [tool("clang"), "--target=arm-none-eabi", "-ffreestanding", *flags.split()]


def object_file(folder, files, compiler, core, flags):
    """The path of model.c, compiled. Any warning fails."""
    write(folder, files)
    output = str(folder / f"{core}.o")
    options = *STRICT, *flags.split(), "-c", "model.c", "-o", output
    succeed([*command(compiler, core), *options], folder)
    return output


def m4_image(path, files, *flags):
    """Links an object file for the emulator, with the headers and C in ``files``."""
    quiet = "-Wl,--no-enum-size-warning,-z,noexecstack"
    gcc = find_compiler("gcc")
    linker = replace(gcc, commands=((*gcc.commands[0], quiet, *flags, path),))
    others = {name: text for name, text in files.items() if name != "model.c"}
    return build(others, "model", linker)


def pc_program(path, files, interface):
    """Links an object file for this machine."""
    linker = Compiler("", ((tool("gcc"), path),))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "host_compiler", lambda: linker)
        return host.HostProgram({"model.h": files["model.h"]}, interface)
