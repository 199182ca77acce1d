"""The layers and tensors that take most of a firmware's flash, RAM and time."""

from collections import Counter
from collections.abc import Mapping
from math import prod
from typing import Any

from optrail._base import opnames
from optrail._compiler.codegen.names import Layers
from optrail._fit.result import Share
from optrail._pte import control
from optrail._pte.calls import KernelCall
from optrail._pte.program import Method
from optrail._target.interface import Interface

_SHOWN = 5
#: Which argument is the left matrix.
_PRODUCTS = {"addmm": 1, "mm": 0, "bmm": 0, "linear": 0}
#: Bytes, by a value's index or by the name of something that is no tensor.
Sizes = Mapping[Any, int]


def largest_parts(
    interface: Interface, layers: Layers, flash: Sizes, ram: Sizes
) -> tuple[Share, ...]:
    method = interface.method
    parts = {resource: Counter[str]() for resource in ("flash", "ram", "time")}
    # More are named than are shown, since several may have one name.
    for key, size in Counter(flash).most_common(4 * _SHOWN):
        parts["flash"][_value_name(interface, layers, key)] += size
    places = set()
    for key, size in Counter(ram).most_common(8 * _SHOWN):
        value = None if isinstance(key, str) else method.body.values[key]
        # A view takes no memory of its own.
        if (place := (value.arena, value.offset, size) if value else key) not in places:
            places.add(place)
            parts["ram"].setdefault(_value_name(interface, layers, key), size)
    for number, count in enumerate(operations(method)):
        parts["time"][_instruction_name(method, layers, number)] += count
    return tuple(
        Share(resource, name, amount)
        for resource, amounts in parts.items()
        for name, amount in (+amounts).most_common(_SHOWN)
    )


def operations(method: Method) -> list[int]:
    """For each instruction. A multiply-add, or else an element of output, is one."""
    once = [
        _operations_in(KernelCall(method, call)) if call.kind == "kernel" else 0
        for call in method.body.instructions
    ]
    counts = control.executions(method, once)
    return [count * each for count, each in zip(counts, once, strict=True)]


def _operations_in(call: KernelCall) -> int:
    name = opnames.base(call.name)
    if opnames.is_primitive(call.instruction.target) or not call.tensors:
        return 0
    if name in _PRODUCTS:
        return call.out.numel * call[_PRODUCTS[name]].shape[-1]
    if name == "convolution":
        transposed = call[6]
        return (call[0] if transposed else call.out).numel * prod(call[1].shape[1:])
    return call.tensors[-1].numel


def layer_that_uses(method: Method, layers: Layers, index: int) -> str:
    for number, call in enumerate(method.body.instructions):
        if any(index in (i, *method.body.values[i].members) for i in call.arguments):
            return _instruction_name(method, layers, number)
    return f"value {index}"


def _instruction_name(method: Method, layers: Layers, number: int) -> str:
    call = method.body.instructions[number]
    operator = opnames.short(opnames.base(call.target or call.kind))
    return layers.instructions.get(number, f"{operator} (instruction {number})")


def _value_name(interface: Interface, layers: Layers, index: int | str) -> str:
    if isinstance(index, str):
        return index
    value = interface.method.body.values[index]
    ports = {port.index: f"output {port.name}" for port in interface.outputs}
    ports |= {port.index: f"input {port.name}" for port in interface.inputs}
    ports |= {state.index: "state" for state in interface.state}
    kind = "output" if value.arena else "weight"
    name = layers.values.get(index) or ports.get(index)
    name = name or f"{kind} of {layer_that_uses(interface.method, layers, index)}"
    return f"{name} {list(value.shape)}"
