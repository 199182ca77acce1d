"""What firmware sees of a model: three C functions, the same for both runtimes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from optrail._base.ctext import comment, require_name
from optrail._base.errors import InputError
from optrail._pte.dataflow import StateBuffer, state_of
from optrail._pte.program import ITEM_SIZES, Method, Pte

#: C has no 16-bit float, so those cross the interface as their bits.
C_TYPES = {
    "float32": "float",
    "float64": "double",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "bool": "bool",
    **{f"{u}int{n}": f"{u}int{n}_t" for u in ("", "u") for n in (8, 16, 32, 64)},
}
_HEADER = """\
/* Written by optrail. Tensors are dense, with the last axis fastest. */
#ifndef OPTRAIL_{NAME}_INTERFACE_H
#define OPTRAIL_{NAME}_INTERFACE_H

#include <stdbool.h>
#include <stdint.h>

/* On a core that can have an FPU, software floats take 20 to 30 times as long. */
#if (defined(__ARM_ARCH_7EM__) || defined(__ARM_ARCH_8M_MAIN__) || \\
     defined(__ARM_ARCH_8_1M_MAIN__)) && !defined(__ARM_FP) && \\
    !defined(OPTRAIL_ALLOW_SOFT_FLOAT)
#error "This build does not use the FPU. On a Cortex-M4, compile with \\
-mfloat-abi=hard -mfpu=fpv4-sp-d16. If the part has none, define \\
OPTRAIL_ALLOW_SOFT_FLOAT."
#endif
{stream}{ports}
#ifdef __cplusplus
extern "C" {{
#endif

/* Call it once, first. 0 is success. */
{init_prototype};

/* One call of the model. 0 is success. It is not reentrant. */
/* An output may be given the same buffer as an input. */
{run_prototype};

/* {reset} */
{reset_prototype};

#ifdef __cplusplus
}}
#endif

#endif
"""
_STREAM = """
/* This model is streamed: each call takes the next HOP time steps. */
/* After a reset, ignore the outputs of the first DELAY calls. */
#define {NAME}_HOP {hop}
#define {NAME}_DELAY {delay}
"""
_LINE_WIDTH = 88
_SCALAR_TYPES = {"Int": "int64", "Double": "float64", "Bool": "bool"}


@dataclass(frozen=True)
class Port:
    """One pointer that `model_run` takes."""

    #: ``x`` or ``y``, numbered where there are several.
    name: str
    #: Its place among the method's inputs or outputs.
    position: int
    #: Its place in the method's table of values.
    index: int
    dtype: str
    #: The upper bound, if `dynamic`.
    shape: tuple[int, ...]
    #: Its axes as they lie in memory, outermost first.
    dim_order: tuple[int, ...] = ()
    dynamic: bool = False
    #: What the model calls it, if that is known.
    label: str = ""
    #: What it means in a streamed call.
    note: str = ""

    @property
    def c_type(self) -> str:
        return C_TYPES[self.dtype]

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * ITEM_SIZES[self.dtype]


@dataclass(frozen=True)
class Interface:
    name: str
    method: Method
    #: Tensors only: export fixes every other input at its example's value.
    inputs: tuple[Port, ...]
    #: Tensors and numbers; an output that is None has no port.
    outputs: tuple[Port, ...]
    state: tuple[StateBuffer, ...]
    #: Of a stream: the time steps that a call takes, and the first call with an output.
    hop: int | None = None
    delay: int | None = None
    #: The example's time steps, if the original starts each such window afresh.
    window: int | None = None

    @property
    def prototypes(self) -> dict[str, str]:
        """The three functions' prototypes, by the names that the templates use."""
        pointers = [f"const {port.c_type} *{port.name}" for port in self.inputs]
        pointers += [f"{port.c_type} *{port.name}" for port in self.outputs]
        opening = f"int {self.name}_run("
        run = f"{opening}{', '.join(pointers) or 'void'})"
        if len(run) >= _LINE_WIDTH:
            run = opening + ",".join(f"\n    {pointer}" for pointer in pointers) + ")"
        init, reset = f"int {self.name}_init(void)", f"void {self.name}_reset(void)"
        return {"init_prototype": init, "run_prototype": run, "reset_prototype": reset}

    def macro(self, port: Port, figure: str) -> str:
        return f"{self.name}_{port.name}_{figure}".upper()


def interface_of(
    pte: Pte,
    name: str = "model",
    input_labels: Sequence[str] = (),
    output_labels: Sequence[str] = (),
) -> Interface:
    """The C interface of a file. The labels go into the header's comments."""
    require_name(name)
    method = method_to_run(pte)
    inputs = _ports(method, method.body.inputs, "input", input_labels)
    outputs = _ports(method, method.body.outputs, "output", output_labels)
    return Interface(name, method, inputs, outputs, state_of(method))


def method_to_run(pte: Pte) -> Method:
    """``forward``, or else the file's only method that computes anything."""
    for method in pte.methods:
        if method.name == "forward":
            return method
    # A constant method, such as a vocabulary's size, computes nothing.
    working = [m for m in pte.methods if m.instruction_count] or list(pte.methods)
    if len(working) > 1:
        names = ", ".join(repr(method.name) for method in working)
        raise InputError(
            f"the .pte has several methods ({names}) and none is forward; "
            "export the one to run by itself, or name it forward"
        )
    return working[0]


def _ports(
    method: Method, indices: Sequence[int], role: str, labels: Sequence[str]
) -> tuple[Port, ...]:
    """The ports for these values. ``role`` is ``input`` or ``output``."""
    if role == "input":
        letter, kinds = "x", {"Tensor"}
    else:
        letter, kinds = "y", {"Tensor", *_SCALAR_TYPES}
    kept = [
        (position, index)
        for position, index in enumerate(indices)
        if method.body.values[index].kind in kinds
    ]
    ports = []
    for number, (position, index) in enumerate(kept):
        value = method.body.values[index]
        dtype = _SCALAR_TYPES.get(value.kind, value.dtype)
        if dtype not in C_TYPES:
            raise InputError(f"{role} {position} is {dtype}, which has no C type here")
        name = f"{letter}{number}" if len(kept) > 1 else letter
        label = labels[number] if len(labels) == len(kept) else ""
        layout = value.shape, value.dim_order, value.dynamic
        ports.append(Port(name, position, index, dtype, *layout, label))
    return tuple(ports)


def header_text(interface: Interface) -> str:
    """The text of ``<name>.h``."""
    name, hop = interface.name.upper(), interface.hop
    stream = _STREAM.format(NAME=name, hop=hop, delay=interface.delay) if hop else ""
    ports = [_described(interface, port, "Input") for port in interface.inputs]
    ports += [_described(interface, port, "Output") for port in interface.outputs]
    reset = "Back to the initial state."
    if not interface.state:
        reset = "Does nothing that shows: this model keeps no state between calls."
    elif interface.window:
        reset += f" The original does so every {interface.window} time steps."
    parts = {"stream": stream, "ports": "".join(ports), "reset": reset}
    return _HEADER.format(NAME=name, **parts, **interface.prototypes)


def _described(interface: Interface, port: Port, role: str) -> str:
    """A port's comment and macros in the header."""
    text = f"{role} {port.name}"
    if port.label:
        text += f" ({port.label})"
    text += f": {port.dtype} {list(port.shape)}"
    if port.dynamic:
        text += ", its largest shape"
    if list(port.dim_order) != sorted(port.dim_order):
        text += f", in memory with its axes in the order {list(port.dim_order)}"
    figures = {
        "rank": len(port.shape),
        "shape": "{" + ", ".join(map(str, port.shape or (1,))) + "}",
        "size": f"{port.numel} {comment('elements')}",
        "bytes": port.nbytes,
    }
    lines = [comment(text)]
    if port.note:
        lines.append(comment(port.note))
    for figure, value in figures.items():
        lines.append(f"#define {interface.macro(port, figure)} {value}")
    return "\n".join(["", *lines, ""])
