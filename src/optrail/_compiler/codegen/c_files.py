"""The three files: the calls, the kernels that they use, and the weights."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from optrail._compiler.codegen import library
from optrail._compiler.codegen.names import Names, arena_name
from optrail._compiler.codegen.statements import INDENT, Statement
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer
from optrail._compiler.literals import TYPES, initializer

#: Each file is the model's name and one of these.
SUFFIXES = (".c", "_kernels.h", "_weights.h")
_CALLS = """\
/* Written by optrail: the instructions of the .pte, in order.
   A name that ends in t7, w7 or state7 holds the file's value %7. */
#include "{name}.h"
#include "{name}_kernels.h"
#include "{name}_weights.h"

{memory}{reset_prototype} {{
{reset}}}

{init_prototype} {{
    {name}_reset();
    return 0;
}}

{run_prototype} {{
{run}    return 0;
}}
"""
_KERNELS = """\
/* Written by optrail: the kernels that {name}.c calls. Only that file includes this. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* These settings hold to the end of {name}.c, whatever the build's flags are.
   - No fused multiply-add, which on a Cortex-M4 is slower and rounds otherwise.
   - No reordered sums, which would lose a small signal on a large offset.
   - GCC's -O2, unless the build is for size. At -O0 the stack is ten times as deep. */
#if defined(__clang__)
#pragma clang fp contract(off)
#if __clang_major__ >= 13
#pragma clang fp reassociate(off)
#endif
#elif defined(__GNUC__)
#ifndef __OPTIMIZE_SIZE__
#pragma GCC optimize("O2")
#endif
#pragma GCC optimize("fp-contract=off", "no-associative-math")
#endif
"""
_WEIGHTS = """\
/* Written by optrail: the weights, which stay in flash. Only {name}.c includes this. */

/* To choose their linker sections, define {macro}_WEIGHTS_SECTION or
   {macro}_STATE_SECTION as a string. The latter takes the state and the arena. */
#ifdef {macro}_WEIGHTS_SECTION
#define IN_WEIGHTS __attribute__((section({macro}_WEIGHTS_SECTION)))
#else
#define IN_WEIGHTS
#endif
#ifdef {macro}_STATE_SECTION
#define IN_STATE __attribute__((section({macro}_STATE_SECTION)))
#else
#define IN_STATE
#endif
"""


class Signatures(NamedTuple):
    """The three functions that the model's header declares."""

    #: What their names start with.
    model: str
    #: By the names that the templates have for them.
    prototypes: Mapping[str, str]
    #: The run function's parameters.
    ports: tuple[str, ...]


class CFiles(NamedTuple):
    #: By file name. They include ``<name>.h``, which is not among them.
    texts: dict[str, str]
    #: The body of the run function, by line number.
    run: dict[int, Statement]


def c_files(
    program: Program,
    names: Names,
    signatures: Signatures,
    run: list[Statement],
    reset: list[Statement],
) -> CFiles:
    name, buffers = signatures.model, program.buffers
    used = {names[buffer] for buffer in buffers}
    unused = [port for port in signatures.ports if port not in used]
    run = [*(Statement(f"{INDENT}(void){port};") for port in unused), *run]
    run_text, reset_text = _text_of(run), _text_of(reset)
    memory = "".join(f"{line}\n" for line in _memory(program, names, buffers))
    calls = _CALLS.format(
        name=name,
        memory=memory,
        reset=reset_text,
        run=run_text,
        **signatures.prototypes,
    )
    weights = "".join(_array(b, names) for b in buffers if b.kind == "weight")
    specials = [word for word in ("INFINITE", "NOT_A_NUMBER") if word in weights]
    code = " ".join([run_text, reset_text, *specials])
    kernels = "".join(
        f"\n{each}\n" for each in library.needed_by(code, program.definitions)
    )
    texts = {
        f"{name}.c": calls,
        f"{name}_kernels.h": _KERNELS.format(name=name) + kernels,
        f"{name}_weights.h": _WEIGHTS.format(name=name, macro=name.upper()) + weights,
    }
    before_run, _, _ = calls.rpartition(run_text)
    return CFiles(texts, dict(enumerate(run, start=before_run.count("\n") + 1)))


def _text_of(body: list[Statement]) -> str:
    return "".join(f"{statement.text}\n" for statement in body)


def _memory(program: Program, names: Names, buffers: list[Buffer]) -> Iterator[str]:
    if state := [buffer for buffer in buffers if buffer.kind == "state"]:
        yield "/* State lasts from one call to the next. */"
        for buffer in state:
            array = f"{names[buffer]}[{buffer.size}]"
            yield f"static {TYPES[buffer.dtype]} {array} IN_STATE;"
        yield ""
    assert program.plan
    offsets = program.plan.offsets
    for dtype, size in program.plan.arenas.items():
        arena, c_type = arena_name(dtype), TYPES[dtype]
        yield "/* Tensors that are never needed at the same time share their place. */"
        yield f"static {c_type} {arena}[{size}] IN_STATE;"
        for buffer in buffers:
            if buffer in offsets and buffer.dtype == dtype:
                place = f"{names[buffer]} = {arena} + {offsets[buffer]};"
                yield f"static {c_type} *const {place} /* {buffer.size} elements */"
        yield ""


def _array(buffer: Buffer, names: Names) -> str:
    assert buffer.data is not None
    width = 6 if buffer.dtype == "float32" else 16
    head = f"static const {TYPES[buffer.dtype]} {names[buffer]}[{buffer.size or 1}]"
    return f"\n{head} IN_WEIGHTS = {initializer(buffer.data, width)};\n"
