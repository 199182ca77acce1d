"""A whole model in the IR, with what the passes have found and decided."""

from dataclasses import dataclass, field

from optrail._compiler.ir.locations import Layer
from optrail._compiler.ir.nodes import Node, walk
from optrail._compiler.ir.tensors import Buffer


@dataclass
class MemoryPlan:
    #: The elements of each element type's arena.
    arenas: dict[str, int] = field(default_factory=dict)
    #: Where each tensor starts in the arena of its element type.
    offsets: dict[Buffer, int] = field(default_factory=dict)
    #: Tensors that are computed straight into one of the caller's outputs.
    in_output: dict[Buffer, Buffer] = field(default_factory=dict)
    #: The tensors that each arena holds at the moment when it is fullest.
    at_peak: list[Buffer] = field(default_factory=list)


@dataclass
class Program:
    #: The bodies of the C functions of these names.
    run: list[Node] = field(default_factory=list)
    reset: list[Node] = field(default_factory=list)
    #: C that was written for this model, by name, to go after the library's.
    definitions: dict[str, str] = field(default_factory=dict)
    #: Every constant so far, so that an equal one is not stored again.
    constants: dict[tuple[object, ...], Buffer] = field(default_factory=dict)
    #: Tables in which the data chooses what is read, each with the bytes of an entry.
    #: A table that is no buffer goes by its name in the C.
    lookup_tables: dict[Buffer | str, int] = field(default_factory=dict)
    #: Layers whose input has an offset, and what was done to keep its digits.
    centred_layers: list[Layer] = field(default_factory=list)
    layers_kept_in_float: list[Layer] = field(default_factory=list)
    #: For the .pte's instruction that became a cell, the others that it computes.
    fused_instructions: dict[int, set[int]] = field(default_factory=dict)
    #: None until memory is planned.
    plan: MemoryPlan | None = None

    @property
    def buffers(self) -> list[Buffer]:
        """Each buffer that a node uses, in the order of first use."""
        nodes = walk([*self.run, *self.reset])
        return list(dict.fromkeys(buffer for node in nodes for buffer in node.buffers))
