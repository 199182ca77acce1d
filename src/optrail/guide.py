"""What the tutorials show their results with. It works on any model."""

from optrail._gates import Step, lstm_steps
from optrail._noise import quiet
from optrail._render.gates import equation_table, gate_dump
from optrail._render.program import instruction_dump
from optrail._render.stages import graph_dump
from optrail._render.svg import stage_diagram, step_diagram
from optrail._show import must_fail, show
from optrail._trail import edge_changes, kernel_table
from optrail._view import Dump, Table

__all__ = [
    "Dump",
    "Step",
    "Table",
    "edge_changes",
    "equation_table",
    "gate_dump",
    "graph_dump",
    "instruction_dump",
    "kernel_table",
    "lstm_steps",
    "must_fail",
    "quiet",
    "show",
    "stage_diagram",
    "step_diagram",
]
