"""What takes a model into a firmware project: a README, a `main` and a CMake file."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from optrail._base.ctext import filled
from optrail._display.values import code_list
from optrail._target.chip import CORTEX_M4
from optrail._target.interface import Interface

_TEMPLATES = Path(__file__).with_name("project")
_ON_A_PC = """
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_LIST_DIR AND PROJECT_NAME STREQUAL "{name}"
   AND NOT CMAKE_CROSSCOMPILING)
  add_executable({name}_example {example})
  target_link_libraries({name}_example PRIVATE {name})
endif()
"""
_TRY_IT = """To try it on a PC, in this folder:

```sh
cc -O2 {example} {sources} -o {name}_example && ./{name}_example
```"""


def project_files(
    interface: Interface,
    files: Collection[str],
    level: str = "O2",
    libraries: Sequence[str] = (),
) -> dict[str, str]:
    """``files`` are the firmware's; ``libraries`` are ExecuTorch's, if it needs any."""
    name, example = interface.name, _example_path(interface.name)
    sources = sorted(f for f in files if f.endswith((".c", ".cpp")) and "/" not in f)
    names = {"name": name, "example": example, "sources": " ".join(sources)}
    cmake, readme = _ON_A_PC.format(**names), _TRY_IT.format(**names)
    if libraries:
        cmake = (
            f"target_compile_features({name} PRIVATE cxx_std_17)\n"
            f"target_link_libraries({name} PRIVATE {' '.join(libraries)})\n"
        )
        readme = f"Your project must also build ExecuTorch: see `{name}_build.md`."
    main = _main(interface)
    return {
        example: main,
        "CMakeLists.txt": filled(
            _TEMPLATES / "CMakeLists.txt",
            name,
            language="CXX" if libraries else "C",
            sources="".join(f'\n  "${{CMAKE_CURRENT_LIST_DIR}}/{s}"' for s in sources),
            level=level,
            closing=cmake,
        ),
        "README.md": filled(
            _TEMPLATES / "README.md",
            name,
            prototypes="\n".join(f"{it};" for it in interface.prototypes.values()),
            example=example,
            main=main.partition("\n")[2].replace('"../', '"', 1),
            sources=code_list(sources),
            flags=f"{CORTEX_M4.flags} -{level}",
            closing=readme,
        ),
    }


def possible_files(name: str) -> tuple[str, ...]:
    """Those that only a model of this name writes."""
    return _example_path(name), *_second_names(name).values()


def beside_others(
    folder: Path,
    name: str,
    contents: Mapping[str, bytes],
    is_own: Callable[[Path], bool | None],
) -> dict[str, bytes]:
    """The user's or another model's README and CMake file stay: ours are renamed."""
    taken = {
        first: second
        for first, second in _second_names(name).items()
        if os.path.lexists(folder / first) and not is_own(folder / first)
    }
    return {taken.get(file, file): data for file, data in contents.items()}


def _second_names(name: str) -> dict[str, str]:
    return {"README.md": f"{name}_README.md", "CMakeLists.txt": f"{name}.optrail.cmake"}


def _example_path(name: str) -> str:
    return f"example/{name}_main.c"


def _main(interface: Interface) -> str:
    ports = (*interface.inputs, *interface.outputs)
    sizes = (interface.macro(port, "size") if port.numel else 1 for port in ports)
    delay, is_late = f"{interface.name.upper()}_DELAY", bool(interface.delay)
    return filled(
        _TEMPLATES / "main.c",
        interface.name,
        buffers="\n".join(
            f"static {port.c_type} {port.name}[{size}];"
            for port, size in zip(ports, sizes, strict=True)
        ),
        delay=f"{delay} + " * is_late,
        waiting=f"        if (call < {delay}) continue; /* No output yet. */\n"
        * is_late,
        inputs=", ".join(port.name for port in interface.inputs) or "nothing",
        outputs=", ".join(port.name for port in interface.outputs) or "nothing",
        arguments=", ".join(port.name for port in ports),
    )
