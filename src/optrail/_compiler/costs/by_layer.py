"""Divides a firmware's cycles, flash and RAM among the model's layers."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from optrail._compiler.ir.locations import Layer
from optrail._compiler.ir.tensors import Buffer
from optrail._compiler.translation import Translation
from optrail._target.image import Image
from optrail._target.measure import Measurement

#: The name of the last row.
SHARED = "shared"


@dataclass(frozen=True)
class LayerCost:
    """What one layer takes in plain C. The rows of a fit add up to its totals."""

    #: The module, such as ``lstm (LSTM)``. The last row, ``shared``, has what belongs
    #: to no one layer: the code, its tables, the stack, and copying the outputs.
    name: str
    #: The layer's estimated cycles in one call, on the slowest input.
    cycles: int
    #: The layer's weights. A weight that layers share counts for the first of them.
    flash_bytes: int
    #: The layer's state, plus its tensors in the arena when the arena is fullest.
    ram_bytes: int
    #: How its weights are stored: ``float32``, ``int16`` or ``int8``. None without any.
    weights: str | None


def costs_by_layer(
    c: Translation, image: Image, run: Measurement
) -> tuple[LayerCost, ...]:
    """A row for each layer that takes anything, in the order in which they run."""
    nodes, cycles = c.nodes, Counter[Layer | None]()
    for place, cost in run.profile.items():
        if place.line in nodes:
            cycles[nodes[place.line].layer] += cost.cycles
    flash, ram = sizes_by_layer(c, _linked_buffers(c, image))
    weights = defaultdict(list)
    for buffer, layer in c.owners.items():
        if buffer.kind == "weight":
            weights[layer].append(buffer)
    layers = dict.fromkeys(node.layer for node in nodes.values() if node.layer)
    rows = [
        LayerCost(
            each.name, cycles[each], flash[each], ram[each], _format(weights[each])
        )
        for each in layers
        if each and (cycles[each] or flash[each] or ram[each])
    ]
    shared = LayerCost(
        name=SHARED,
        cycles=run.cycles - sum(row.cycles for row in rows),
        flash_bytes=run.flash_bytes - sum(row.flash_bytes for row in rows),
        ram_bytes=run.ram_bytes - sum(row.ram_bytes for row in rows),
        weights=None,
    )
    return *rows, shared


def sizes_by_layer(
    c: Translation, buffers: list[Buffer]
) -> tuple[Counter[Layer | None], Counter[Layer | None]]:
    """The bytes of flash and of RAM that these buffers take for each layer."""
    flash, ram = Counter[Layer | None](), Counter[Layer | None]()
    owners, at_peak = c.owners, set(c.plan.at_peak)
    for buffer in buffers:
        if buffer.kind == "weight":
            flash[owners[buffer]] += buffer.nbytes
        elif buffer.kind == "state" or buffer in at_peak:
            ram[owners[buffer]] += buffer.nbytes
    return flash, ram


def _linked_buffers(c: Translation, image: Image) -> list[Buffer]:
    """The C compiler may drop a small array, or merge two that are equal."""
    buffers, seen = [], set()
    for buffer in c.owners:
        name, _ = c.address_of(buffer)
        variable = image.variables.get(name)
        if variable and (buffer.kind != "weight" or variable not in seen):
            buffers.append(buffer)
            seen.add(variable)
    return buffers


def _format(weights: list[Buffer]) -> str | None:
    """The format of the largest, where a layer's weights differ. Indices are none."""
    numbers = [each for each in weights if each.scales or each.dtype == "float32"]
    if not numbers:
        return None
    return max(numbers, key=lambda each: each.nbytes).number_format
