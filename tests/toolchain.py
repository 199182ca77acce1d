"""Building firmware as a reader would: for this machine, the M4, and QEMU's board."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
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


def compiled(compiler, *arguments):
    """Any warning fails."""
    command = [tool(compiler), "-Wall", "-Wextra", "-Werror", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def runtime_libraries():
    """The wheel's runtime and kernels, wherever this release keeps them."""
    import executorch.runtime  # noqa: F401

    mapped = re.findall(r"/\S+\.so\S*", Path("/proc/self/maps").read_text())
    inside = {path for path in mapped if path.startswith(str(WHEEL.resolve()))}
    # An earlier test may have loaded a backend's library too.
    return sorted(path for path in inside if "/backends/" not in path)


class OnHost:
    """A folder from `optrail fit`, with its self-test, built for this machine."""

    def __init__(self, folder, name="model"):
        library, test = folder.with_suffix(".so"), folder.with_suffix(".o")
        selftest = folder / f"selftest/{name}_selftest.c"
        no_main = f"-D{name.upper()}_SELFTEST_NO_MAIN"
        compiled("gcc", "-std=c99", "-fPIC", no_main, "-c", selftest, "-o", test)
        shared = ["-shared", "-fPIC", "-Wl,-Bsymbolic", test, "-o", library]
        if glue := sorted(folder.glob("*.cpp")):
            runtime = runtime_libraries()
            compiled("g++", *FLAGS, "-fno-exceptions", *glue, *runtime, *shared)
        else:
            compiled("gcc", "-std=c99", *folder.glob("*.c"), *shared)
        self.library, self.name = ctypes.CDLL(str(library)), name

    def call(self, function, *arrays):
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
        return getattr(self.library, f"{self.name}_{function}")(*pointers)

    def outputs(self, samples, shape, *carried):
        """The first output for each sample. The others go back in, in place."""
        results = np.full((len(samples), *shape), np.nan, np.float32)
        for sample, result in zip(np.asarray(samples), results, strict=True):
            assert self.call("run", sample.copy(), *carried, result, *carried) == 0
        return results


def on_qemu(folder, *sources):
    """Build C for Arm's MPS2 board and run it there. It prints by semihosting."""
    native, image = Path(__file__).parent / "native", folder.with_suffix(".elf")
    compiled(
        "arm-none-eabi-gcc",
        *("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2"),
        *("-ffunction-sections", "-fdata-sections", "--specs=nano.specs"),
        *("-nostartfiles", "-T", native / "mps2.ld", native / "mps2.c", f"-I{folder}"),
        *(*folder.glob("*.c"), *sources, "-o", image),
    )
    return run_on_qemu(image)


def run_on_qemu(image):
    board = ["-M", "mps2-an386", "-icount", "shift=5", "-semihosting", "-nic", "none"]
    quiet = ["-display", "none", "-serial", "none", "-monitor", "none"]
    command = [tool("qemu-system-arm"), *board, *quiet, "-kernel", image]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)
