"""C sources to a linked image for the Cortex-M4."""

import io
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from optrail._base.errors import InputError
from optrail._target.compilers import Compiler
from optrail._target.scratch import raise_if_out_of_room, scratch_folder


class BuildFailed(InputError):
    """The compiler or the linker refused the sources."""


@dataclass(frozen=True)
class Image:
    """The model's three functions and all that they use, C library included."""

    #: Code, weights, and the first values of initialized variables.
    flash_bytes: int
    static_bytes: int
    #: The address and contents of each section.
    sections: Mapping[str, tuple[int, bytes]] = field(repr=False)
    #: The address and size of each function.
    functions: Mapping[str, tuple[int, int]] = field(repr=False)


def build(files: Mapping[str, str], name: str, compiler: Compiler, *kept: str) -> Image:
    """``files`` maps names to texts. ``kept`` are further functions to link."""
    script = Path(__file__).with_name("image.ld").read_text(encoding="utf-8")
    script += f"EXTERN({name}_init {name}_reset {' '.join(kept)})\n"
    flags = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
    link = ("-T", "image.ld", f"-Wl,-e,{name}_run")
    elf = compile_sources({**files, "image.ld": script}, compiler, *flags, *link)
    return _read(elf)


def compile_sources(files: Mapping[str, str], compiler: Compiler, *flags: str) -> bytes:
    """The program that the ``.c`` files among ``files`` link to."""
    with scratch_folder() as folder:
        for file, text in files.items():
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_text(text, encoding="utf-8")
        sources = sorted(file for file in files if file.endswith(".c"))
        # Or zig would keep a copy of every model's weights in the user's cache.
        environment = {**os.environ, "ZIG_LOCAL_CACHE_DIR": str(folder / "cache")}
        for command in compiler.commands:
            done = subprocess.run(
                [*command, *flags, "-o", "linked.out", *sources],
                cwd=folder,
                env=environment,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if "undefined symbol" not in done.stderr:
                break
        if done.returncode:
            raise_if_out_of_room(done.stderr)
            raise BuildFailed(f"{compiler.label} failed: {_cause(done.stderr)}")
        return (folder / "linked.out").read_bytes()


def _cause(log: str) -> str:
    lines = log.splitlines() or ["it gave no reason"]
    telling = (line for line in lines if "error" in line or "undefined" in line)
    return next(telling, lines[-1]).strip()


def _read(data: bytes) -> Image:
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile

    elf = ELFFile(io.BytesIO(data))
    used = [s for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    functions = {
        symbol.name: (symbol["st_value"] & ~1, symbol["st_size"])  # Less the Thumb bit.
        for table in elf.iter_sections("SHT_SYMTAB")
        for symbol in table.iter_symbols()  # type: ignore[attr-defined]
        if symbol["st_info"]["type"] == "STT_FUNC"
    }
    return Image(
        sum(s["sh_size"] for s in used if s["sh_type"] != "SHT_NOBITS"),
        sum(s["sh_size"] for s in used if s["sh_flags"] & SH_FLAGS.SHF_WRITE),
        {s.name: (s["sh_addr"], s.data()) for s in used if s["sh_size"]},
        functions,
    )
