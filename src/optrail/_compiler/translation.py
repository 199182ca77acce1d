"""A compiled model: its final IR, its C, and which part of the C is which."""

from collections import ChainMap
from collections.abc import Mapping

import numpy as np

from optrail._compiler.codegen import library
from optrail._compiler.codegen.c_files import CFiles, Signatures, c_files
from optrail._compiler.codegen.names import Names, arena_name
from optrail._compiler.codegen.statements import statements
from optrail._compiler.ir.locations import Layer
from optrail._compiler.ir.nodes import Node, walk
from optrail._compiler.ir.program import MemoryPlan, Program
from optrail._compiler.ir.tensors import Buffer, Symbol
from optrail._target.interface import Interface


class Translation:
    def __init__(
        self, program: Program, interface: Interface, explanation: dict[str, str]
    ) -> None:
        assert program.plan
        self.program, self._interface = program, interface
        self.plan: MemoryPlan = program.plan
        #: If it was asked for, the IR as text after each pass, by the pass's name.
        self.explanation = explanation
        kernels = ChainMap(program.definitions, library.definitions())
        self.names = Names(program, kernels)
        #: The texts by file name, and the run function's statements by line number.
        self.files, self.statements = self.printed()

    def printed(self, both_arms: bool = False) -> CFiles:
        """``both_arms`` is as for `statements`. It moves no line."""
        interface = self._interface
        ports = tuple(port.name for port in (*interface.inputs, *interface.outputs))
        signatures = Signatures(interface.name, interface.prototypes, ports)
        run = statements(self.program.run, self.names, both_arms)
        reset = statements(self.program.reset, self.names)
        return c_files(self.program, self.names, signatures, run, reset)

    @property
    def lines(self) -> dict[int, str]:
        """For each instruction of the .pte, its line or lines of C."""
        count = self._interface.method.instruction_count
        lines: dict[int, list[str]] = {number: [] for number in range(count)}
        for statement in self.statements.values():
            if statement.instruction is not None:
                lines[statement.instruction].append(statement.text.strip())
        return {number: "\n".join(texts) for number, texts in lines.items()}

    @property
    def nodes(self) -> dict[int, Node]:
        """The node of each line of the run function that has one."""
        return {line: each.node for line, each in self.statements.items() if each.node}

    @property
    def owners(self) -> dict[Buffer, Layer | None]:
        """For each buffer of the run function, the first layer that uses it."""
        owners: dict[Buffer, Layer | None] = {}
        for node in walk(self.program.run):
            for buffer in node.buffers:
                owners[buffer] = owners.get(buffer) or node.layer
        return owners

    @property
    def rounded_layers(self) -> list[Layer]:
        """The layers whose weights are stored as integers."""
        owners = (layer for buffer, layer in self.owners.items() if buffer.scales)
        return [layer for layer in dict.fromkeys(owners) if layer]

    @property
    def rounded(self) -> set[Symbol]:
        """The weights that are stored as integers."""
        return {s for each in self.program.buffers if each.scales for s in each.symbols}

    @property
    def lookup_tables(self) -> Mapping[str, int]:
        """The bytes of an entry, by the C name of each table that data indexes."""
        tables = {}
        for table, entry_bytes in self.program.lookup_tables.items():
            if isinstance(table, str):
                tables[table] = entry_bytes
            elif table in self.names:  # Or nothing needed what was looked up.
                tables[self.names[table]] = entry_bytes
        return tables

    def address_of(self, buffer: Buffer) -> tuple[str, int]:
        """The variable or the port that holds a buffer, and the offset in bytes."""
        if buffer not in self.plan.offsets:
            return self.names[buffer], 0
        return arena_name(buffer.dtype), self.plan.offsets[buffer] * buffer.item_bytes

    @property
    def weight_bytes(self) -> int:
        return sum(
            each.nbytes for each in self.program.buffers if each.kind == "weight"
        )

    @property
    def state_bytes(self) -> int:
        return sum(each.nbytes for each in self.program.buffers if each.kind == "state")

    @property
    def arena_bytes(self) -> int:
        arenas = self.plan.arenas.items()
        return sum(size * np.dtype(dtype).itemsize for dtype, size in arenas)
