"""The layers and tensors that take most of a firmware's flash, RAM and time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod

from optrail._base import opnames
from optrail._compiler.costs.by_layer import LayerCost, sizes_by_layer
from optrail._compiler.importing.layers import locations_of
from optrail._compiler.origins import Origins
from optrail._compiler.translation import Translation
from optrail._executorch.budget import Budget
from optrail._fit.result import Share
from optrail._pte import control
from optrail._pte.calls import KernelCall
from optrail._pte.dataflow import access
from optrail._pte.program import Method
from optrail._target.interface import Interface

_SHOWN = 5
#: Which argument is the left matrix.
_PRODUCTS = {"addmm": 1, "mm": 0, "bmm": 0, "linear": 0}


def _largest(**by_resource: Mapping[str, int]) -> tuple[Share, ...]:
    return tuple(
        Share(resource, name, amount)
        for resource, amounts in by_resource.items()
        for name, amount in Counter(amounts).most_common(_SHOWN)
        if amount
    )


def largest_layers(layers: Sequence[LayerCost]) -> tuple[Share, ...]:
    """Of plain C that was measured."""
    return _largest(
        flash={layer.name: layer.flash_bytes for layer in layers},
        ram={layer.name: layer.ram_bytes for layer in layers},
        time={layer.name: layer.cycles for layer in layers},
    )


def largest_planned(c: Translation) -> tuple[Share, ...]:
    """Of plain C that could not be built, so that only its arrays are known."""
    flash, ram = sizes_by_layer(c, list(c.owners))
    return _largest(
        flash={layer.name: size for layer, size in flash.items() if layer},
        ram={layer.name: size for layer, size in ram.items() if layer},
    )


def largest_under_executorch(
    interface: Interface, origins: Origins, budget: Budget
) -> tuple[Share, ...]:
    method = interface.method
    layers = [
        each.layer.name if each.layer else "" for each in locations_of(method, origins)
    ]
    flash = Counter({"ExecuTorch's code": budget.code_bytes[budget.optimization]})
    flash["the .pte's instructions"] = budget.program_bytes
    ram = Counter({"the method allocator": budget.method_allocator_bytes})
    ram["the stack"] = budget.stack_bytes
    counted = set()  # A view has the data or the place of its base.
    for index, name in _tensor_names(interface, origins, layers).items():
        value = method.body.values[index]
        place = value.data_index, value.arena, value.offset, value.nbytes
        if place in counted:
            continue
        counted.add(place)
        if value.arena:
            ram[f"{name} {list(value.shape)}"] = value.nbytes
        elif value.data_index:
            flash[f"{name} {list(value.shape)}"] += value.nbytes
    time = Counter[str]()
    for layer, count in zip(layers, operations(method), strict=True):
        time[layer] += count
    return _largest(flash=flash, ram=ram, time=time)


def _tensor_names(
    interface: Interface, origins: Origins, layers: list[str]
) -> dict[int, str]:
    """By their value's index. ``layers`` has the layer of each instruction."""
    method = interface.method
    names = {state.index: "state" for state in interface.state}
    names |= {p.index: f"input {p.label or p.name}" for p in interface.inputs}
    names |= origins.names
    for layer, call in zip(layers, method.body.instructions, strict=True):
        uses = access(call, method)
        for index in uses.writes:
            names.setdefault(index, f"output of {layer}")
        for index in uses.reads:
            if method.body.values[index].data_index:
                names.setdefault(index, f"weight of {layer}")
    return names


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
        x, weight, is_transposed = call[0], call[1], call[6]
        return (x if is_transposed else call.out).numel * prod(weight.shape[1:])
    return call.tensors[-1].numel
