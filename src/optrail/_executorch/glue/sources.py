"""The C++ files that run one .pte on ExecuTorch, and the note on building them."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

from optrail._base import versions
from optrail._base.ctext import byte_rows, comment, filled
from optrail._base.errors import InputError
from optrail._executorch import memory
from optrail._executorch.glue import flags
from optrail._executorch.measured import RELEASE
from optrail._pte.program import Method, Pte
from optrail._target.chip import Chip
from optrail._target.interface import Interface, Port

#: What follows the model's name in the name of each file.
SUFFIXES = (".cpp", "_data.cpp", "_build.md")
_HERE = Path(__file__).parent
_RANDOM_OPERATORS = ("aten::rand", "aten::native_dropout", "aten::bernoulli")
_FIXED_INPUTS = """
/* Export fixed this input at its example's value, but it must still be set. */
Error keep(size_t index) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return method->set_input(method->get_input(index), index);
#pragma GCC diagnostic pop
}
"""


def glue_files(
    pte: Pte, interface: Interface, optimization: str, chip: Chip
) -> dict[str, str]:
    """The text of each file in `SUFFIXES`, by its name."""
    name = interface.name
    if any(value.external for value in interface.method.body.values):
        raise InputError(
            "its weights are in a separate .ptd file; export it without "
            "`external_constants`"
        )
    note = _build_note(pte, interface.method, name, optimization, chip)
    texts = _glue_source(pte, interface), _data_source(pte, name), note
    return {name + suffix: text for suffix, text in zip(SUFFIXES, texts, strict=True)}


def _build_note(
    pte: Pte, method: Method, name: str, optimization: str, chip: Chip
) -> str:
    needs = flags.also_needed(pte)
    if any(operator.startswith(_RANDOM_OPERATORS) for operator in pte.operators):
        needs.append("the random kernels call `getentropy`, which you must define")
    return filled(
        _HERE / "note.md",
        name,
        installed=versions.installed("executorch"),
        measured=RELEASE,
        options="\n".join(map(shlex.quote, flags.complete_flags(pte))),
        libraries=", ".join(f"`{library}`" for library in flags.libraries(pte)),
        further="".join(f"\n- {need[0].upper()}{need[1:]}." for need in needs),
        arenas=f"{sum(method.arenas):,}",
        method_pool=f"{memory.method_allocator_bytes(method, memory.LAYOUT_32_BIT):,}",
        temp_pool=f"{memory.temp_bytes(method, memory.LAYOUT_32_BIT):,}",
        flags=f"{chip.flags} -{optimization}",
    )


def _data_source(pte: Pte, name: str) -> str:
    array = f"const unsigned char {name}_data[{pte.size}]"
    lines = [
        comment(f"Written by optrail. The bytes of {name}.pte, which stay in flash."),
        'extern "C" {',
        f"#ifdef {name.upper()}_WEIGHTS_SECTION",
        f"__attribute__((section({name.upper()}_WEIGHTS_SECTION)))",
        "#endif",
        f"__attribute__((aligned(16))) extern {array} = {{",
        *byte_rows(pte.storage.data),
        "};",
        "}",
    ]
    return "\n".join(lines) + "\n"


def _glue_source(pte: Pte, interface: Interface) -> str:
    method = interface.method
    has_fixed_inputs = len(interface.inputs) < len(method.body.inputs)
    numbers = range(1, len(method.arenas) + 1)
    buffers = [
        f"alignas(16) uint8_t arena{number}[{max(size, 1)}] IN_STATE;"
        for number, size in zip(numbers, method.arenas, strict=True)
    ]
    if unplanned := _unplanned_ports(interface):
        buffers.append(comment("The file plans no memory for these."))
        buffers += [
            f"alignas(16) uint8_t room_for_{port.name}[{max(port.nbytes, 1)}];"
            for port in unplanned
        ]
    return filled(
        _HERE / "template.cpp",
        interface.name,
        pte_bytes=pte.size,
        method_name=_string_literal(method.name),
        method_pool=_pool_sizes(memory.method_allocator_bytes, method),
        temp_pool=_pool_sizes(memory.temp_bytes, method),
        arenas="\n".join(buffers),
        arena_count=len(numbers),
        arena_slots=max(len(numbers), 1),
        arena_spans=", ".join(f"{{arena{n}, sizeof arena{n}}}" for n in numbers),
        fixed_inputs=_FIXED_INPUTS if has_fixed_inputs else "",
        **interface.prototypes,
        run_body="\n".join(f"    {line}" for line in _run_body(interface)),
    )


def _pool_sizes(size: Callable[[Method, memory.Layout], int], method: Method) -> str:
    """The two arms of a C conditional: a pool's size on a Cortex-M4, and on a PC."""
    on_m4 = size(method, memory.LAYOUT_32_BIT)
    # A PC's ABI and kernels vary, and it has room to spare.
    on_pc = 2 * size(method, memory.LAYOUT_64_BIT) + 4096
    return f"{max(on_m4, 1)} : {on_pc}"


def _unplanned_ports(interface: Interface) -> list[Port]:
    """The inputs and outputs for which the file plans no memory.

    They get buffers of their own, since the caller's may overlap each other.
    """
    ports: dict[int, Port] = {}
    for port in (*interface.inputs, *interface.outputs):
        value = interface.method.body.values[port.index]
        if value.kind == "Tensor" and not (value.arena or value.data_index):
            ports.setdefault(port.index, port)
    return list(ports.values())


def _run_body(interface: Interface) -> list[str]:
    """The statements of ``model_run``: set the inputs, execute, copy the outputs."""
    method, unplanned = interface.method, _unplanned_ports(interface)
    lines = []
    inputs = {port.position: port for port in interface.inputs}
    for position in range(len(method.body.inputs)):
        port = inputs.get(position)
        if port is None:  # Export fixed this input.
            lines.append(f"RETURN_IF_FAILED(keep({position}));")
            continue
        source = port.name
        if port in unplanned:
            source, size = f"room_for_{port.name}", interface.macro(port, "bytes")
            lines.append(f"std::memcpy({source}, {port.name}, {size});")
        lines.append(f"RETURN_IF_FAILED(give({position}, {source}));")
    for port in interface.outputs:
        if port in unplanned:
            room = f"room_for_{port.name}"
            call = f"set_output_data_ptr({room}, sizeof {room}, {port.position})"
            lines.append(f"RETURN_IF_FAILED(method->{call});")
    lines.append("RETURN_IF_FAILED(method->execute());")
    for port in interface.outputs:
        kind = method.body.values[port.index].kind
        if kind == "Tensor":
            size = interface.macro(port, "bytes")
            lines.append(f"take({port.position}, {port.name}, {size});")
        else:
            value = f"method->get_output({port.position}).to{kind}()"
            lines.append(f"*{port.name} = {value};")
    return lines


def _string_literal(text: str) -> str:
    """A C string in which all but letters, digits and ``_`` are octal escapes."""
    escaped = re.sub(rb"\W", lambda found: b"\\%03o" % ord(found[0]), text.encode())
    return f'"{escaped.decode()}"'
