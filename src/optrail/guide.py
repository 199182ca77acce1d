"""The tables and diagrams that the tutorials show. They work on your models too."""

from optrail._display.blocks import Dump, Paragraph, Table
from optrail._graph.gates import TimeStep, lstm_steps
from optrail._graph.stage_tables import graph_dump
from optrail._pte.listing import instruction_dump
from optrail._teach.gates import equation_table, gate_dump, gate_label
from optrail._teach.show import must_fail, quiet, show
from optrail._teach.side_by_side.view import side_by_side
from optrail._teach.step_diagram import step_diagram
from optrail._teach.svg import stage_diagram
from optrail._teach.trail import edge_changes, kernel_table

__all__ = [
    "Dump",
    "Paragraph",
    "Table",
    "TimeStep",
    "edge_changes",
    "equation_table",
    "gate_dump",
    "gate_label",
    "graph_dump",
    "instruction_dump",
    "kernel_table",
    "lstm_steps",
    "must_fail",
    "quiet",
    "show",
    "side_by_side",
    "stage_diagram",
    "step_diagram",
]
