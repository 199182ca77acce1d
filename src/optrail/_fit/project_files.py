"""What takes a model into a firmware project: a README, a `main` and a CMake file."""

from collections.abc import Collection, Sequence
from pathlib import Path

from optrail._base.ctext import filled
from optrail._display.values import code_list
from optrail._target.chip import Chip
from optrail._target.interface import Interface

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
With GCC, `{name}.c` asks for `-O2` itself, so a debug build takes at most about 100
bytes more stack than reported. Clang has no way to ask: at its `-O0`, allow 512 more.

To try it on a PC, in this folder:

```sh
cc -O2 {example} {sources} -o {name}_example && ./{name}_example
```"""
_README_WITH_EXECUTORCH = (
    "Your project must also build ExecuTorch: see `{name}_build.md`."
)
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


def _main(interface: Interface, include: str) -> str:
    ports = (*interface.inputs, *interface.outputs)
    buffers = []
    for port in ports:
        size = (
            interface.macro(port, "size") if port.numel else 1
        )  # C has no empty array.
        buffers.append(f"static {port.c_type} {port.name}[{size}];")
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
        inputs=", ".join(port.name for port in interface.inputs) or "nothing",
        outputs=", ".join(port.name for port in interface.outputs) or "nothing",
        arguments=", ".join(port.name for port in ports),
    )
