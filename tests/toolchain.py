"""Compiling against the headers of the installed executorch wheel."""

import subprocess

from support import tool

from optrail._base import versions

WHEEL = versions.package_folder("executorch")
FLAGS = [
    "-std=c++17",
    "-DC10_USING_CUSTOM_GENERATED_MACROS",
    f"-isystem{WHEEL}/include",
    f"-isystem{WHEEL}/include/executorch/runtime/core/portable_type/c10",
]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-Os"]


def compile_for_m4(source, folder, language="c++"):
    """The object file. Warnings are errors."""
    compiler = tool("arm-none-eabi-g++")
    flags = [
        *CORTEX_M4,
        *(FLAGS if language == "c++" else ["-std=c99"]),
        "-Wall",
        "-Werror",
    ]
    command = [compiler, *flags, "-I.", "-x", language, "-c", "-", "-o", "m4.o"]
    result = subprocess.run(
        command, input=source, cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return folder / "m4.o"
