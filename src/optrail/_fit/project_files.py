"""What takes a model into a firmware project: a README, a `main` and a CMake file."""

from collections.abc import Collection, Sequence
from pathlib import Path

from optrail._base.ctext import filled
from optrail._display.values import code_list
from optrail._target.chip import Chip
from optrail._target.interface import Interface, Port

_TEMPLATES = Path(__file__).with_name("project")
_CMAKE_ON_A_PC = """
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_LIST_DIR AND PROJECT_NAME STREQUAL "{name}"
   AND NOT CMAKE_CROSSCOMPILING)
  add_executable({name}_example {example})
  target_link_libraries({name}_example PRIVATE {name})
endif()
"""
_CMAKE_WITH_EXECUTORCH = """\
target_compile_features({name} PRIVATE cxx_std_17)
target_link_libraries({name} PRIVATE {libraries})
"""
_README_ON_A_PC = """\
Under GCC, `{name}.c` selects `-O2` for itself, so a debug build needs only about 100
bytes more stack than reported. Clang does not let a file do that, so at its `-O0`,
allow 512 bytes more.

To try the model on a PC, run this in this folder:

```sh
cc -O2 {example} {sources} -o {name}_example && ./{name}_example
```"""
_README_WITH_EXECUTORCH = (
    "Your project must also build ExecuTorch: see `{name}_build.md`."
)
_WINDOWED_RECORDING = """\
The PyTorch model starts afresh for each window of {window} time steps. To get the same
results, end each recording after one window. If you let a recording go on, the firmware
gives what the model would give for one longer input."""
_ENDLESS_RECORDING = """\
The PyTorch model keeps its state from one call to the next. So for a continuous signal,
let `read_input` always return true, and the firmware is never reset."""
_INCLUDE_FROM_SUBFOLDER = """\
/* The header is on the include path, or else in the folder above. */
#ifndef __has_include
#include "{name}.h"
#elif __has_include("{name}.h")
#include "{name}.h"
#else
#include "../{name}.h"
#endif"""


def project_files(
    interface: Interface,
    files: Collection[str],
    chip: Chip,
    level: str = "O2",
    libraries: Sequence[str] = (),
) -> dict[str, str]:
    """The example, the CMake file and the README, by their paths in the folder.

    ``files`` are the firmware's. ``libraries`` are ExecuTorch's, if it needs any.
    """
    name, example = interface.name, _example_path(interface.name)
    sources = sorted(f for f in files if f.endswith((".c", ".cpp")) and "/" not in f)
    if libraries:
        language = "CXX"
        cmake_end, readme_end = _CMAKE_WITH_EXECUTORCH, _README_WITH_EXECUTORCH
    else:
        language = "C"
        cmake_end, readme_end = _CMAKE_ON_A_PC, _README_ON_A_PC
    fields = {
        "name": name,
        "example": example,
        "sources": " ".join(sources),
        "libraries": " ".join(libraries),
    }
    # The README shows the example without its first line, as a reader would write it.
    shown_main = _main(interface, f'#include "{name}.h"').partition("\n")[2]
    return {
        example: _main(interface, include_from_subfolder(name)),
        "CMakeLists.txt": filled(
            _TEMPLATES / "CMakeLists.txt",
            name,
            language=language,
            sources="".join(f'\n  "${{CMAKE_CURRENT_LIST_DIR}}/{s}"' for s in sources),
            level=level,
            closing=cmake_end.format(**fields),
        ),
        "README.md": filled(
            _TEMPLATES / "README.md",
            name,
            prototypes="\n".join(f"{it};" for it in interface.prototypes.values()),
            example=example,
            main=shown_main,
            stream=_stream_section(interface) if interface.hop else "",
            sources=code_list(sources),
            flags=f"{chip.flags} -{level}",
            closing=readme_end.format(**fields),
        ),
    }


def possible_files(name: str) -> tuple[str, ...]:
    """The project files that only a model of this name writes."""
    return _example_path(name), *second_names(name).values()


def second_names(name: str) -> dict[str, str]:
    """What our README and CMake file are called if their usual names are taken."""
    return {"README.md": f"{name}_README.md", "CMakeLists.txt": f"{name}.optrail.cmake"}


def include_from_subfolder(name: str) -> str:
    """C that finds the model's header, in place or after the files have been moved."""
    return _INCLUDE_FROM_SUBFOLDER.format(name=name)


def _example_path(name: str) -> str:
    return f"example/{name}_main.c"


def _buffer(interface: Interface, port: Port) -> str:
    """The C that declares a buffer for one input or output."""
    # C has no empty array.
    size = interface.macro(port, "size") if port.numel else 1
    return f"static {port.c_type} {port.name}[{size}];"


def _names(ports: Sequence[Port]) -> str:
    return ", ".join(port.name for port in ports)


def _stream_section(interface: Interface) -> str:
    """The README's loop for a streamed model, and where its recordings should end."""
    inputs, outputs = interface.inputs, interface.outputs
    ports = (*inputs, *outputs)
    recordings = _ENDLESS_RECORDING
    if interface.window:
        recordings = _WINDOWED_RECORDING.format(window=interface.window)
    return filled(
        _TEMPLATES / "stream.md",
        interface.name,
        hop=interface.hop,
        delay=interface.delay,
        inputs=", ".join(f"{port.c_type} *{port.name}" for port in inputs),
        outputs=", ".join(f"const {port.c_type} *{port.name}" for port in outputs),
        buffers="\n".join(f"    {_buffer(interface, port)}" for port in ports),
        input_names=_names(inputs),
        output_names=_names(outputs),
        arguments=_names(ports),
        recordings=recordings,
    )


def _main(interface: Interface, include: str) -> str:
    ports = (*interface.inputs, *interface.outputs)
    buffers = [_buffer(interface, port) for port in ports]
    calls, waiting = "10", ""
    if interface.delay:
        delay = f"{interface.name.upper()}_DELAY"
        calls = f"{delay} + 10"
        waiting = f"        if (call < {delay}) continue; /* No output yet. */\n"
    return filled(
        _TEMPLATES / "main.c",
        interface.name,
        include=include,
        buffers="\n".join(buffers),
        calls=calls,
        waiting=waiting,
        inputs=_names(interface.inputs) or "nothing",
        outputs=_names(interface.outputs) or "nothing",
        arguments=_names(ports),
    )
