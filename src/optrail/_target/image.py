"""C sources to a linked image for the Cortex-M4."""

import io
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from optrail._base.errors import InputError
from optrail._target.chip import Chip
from optrail._target.compilers import Compiler
from optrail._target.scratch import raise_if_out_of_room, scratch_folder

#: It is set in the address of each function.
_THUMB_BIT = 1


class BuildFailed(InputError):
    """The compiler or the linker refused the sources."""


class Extent(NamedTuple):
    address: int
    size: int

    @property
    def end(self) -> int:
        return self.address + self.size


@dataclass(frozen=True)
class Image:
    """The model's three functions and all that they use, C library included."""

    chip: Chip = field(repr=False)
    #: Code, weights, and the first values of initialized variables.
    flash_bytes: int
    static_bytes: int
    #: The address and contents of each section.
    sections: Mapping[str, tuple[int, bytes]] = field(repr=False)
    functions: Mapping[str, Extent] = field(repr=False)
    #: Constants too.
    variables: Mapping[str, Extent] = field(repr=False)
    #: For each halfword of the run function's code, its line in the source.
    run_lines: Mapping[int, int] = field(repr=False)

    def function_at(self, address: int) -> str:
        for name, extent in self.functions.items():
            if extent.address <= address < extent.end:
                return name
        return "the C library"


def build(files: Mapping[str, str], name: str, compiler: Compiler) -> Image:
    """Link the model ``name`` by itself. ``files`` maps names to texts."""
    assert compiler.chip, "the compiler is for this machine"
    script = Path(__file__).with_name("image.ld").read_text(encoding="utf-8")
    script += f"EXTERN({name}_init {name}_reset)\n"
    flags = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
    link = ("-T", "image.ld", f"-Wl,-e,{name}_run")
    elf = compile_sources({**files, "image.ld": script}, compiler, *flags, *link)
    return _read(elf, name, compiler.chip)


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
    """The line of a compiler's output that says what went wrong."""
    lines = log.splitlines() or ["it gave no reason"]
    telling = (line for line in lines if "error" in line or "undefined" in line)
    return next(telling, lines[-1]).strip()


def _read(data: bytes, name: str, chip: Chip) -> Image:
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile

    elf = ELFFile(io.BytesIO(data))
    used = [s for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    functions, variables = {}, {}
    for table in elf.iter_sections("SHT_SYMTAB"):
        for symbol in table.iter_symbols():  # type: ignore[attr-defined]
            address, size = symbol["st_value"], symbol["st_size"]
            if symbol["st_info"]["type"] == "STT_FUNC":
                functions[symbol.name] = Extent(address & ~_THUMB_BIT, size)
            elif symbol["st_info"]["type"] == "STT_OBJECT":
                variables[symbol.name] = Extent(address, size)
    return Image(
        chip=chip,
        flash_bytes=sum(s["sh_size"] for s in used if s["sh_type"] != "SHT_NOBITS"),
        static_bytes=sum(
            s["sh_size"] for s in used if s["sh_flags"] & SH_FLAGS.SHF_WRITE
        ),
        sections={s.name: (s["sh_addr"], s.data()) for s in used if s["sh_size"]},
        functions=functions,
        variables=variables,
        run_lines=_source_lines(elf, f"{name}.c", functions[f"{name}_run"]),
    )


def _source_lines(elf: Any, source: str, function: Extent) -> dict[int, int]:
    """The line of each halfword of a function, by the compiler's debug information."""
    dwarf, rows = elf.get_dwarf_info(), []
    for unit in dwarf.iter_CUs():
        if Path(unit.get_top_DIE().get_full_path()).name == source:
            entries = dwarf.line_program_for_CU(unit).get_entries()
            rows += [each.state for each in entries if each.state]
    addresses = range(function.address, function.end, 2)
    rows = [row for row in rows if row.address in addresses and not row.end_sequence]
    # What was inlined from another file belongs to the line that came before it.
    starts = {r.address: r.line for r in rows if r.line and r.file == rows[0].file}
    lines, line = {}, 0
    for address in addresses:
        line = lines[address] = starts.get(address, line)
    return lines
