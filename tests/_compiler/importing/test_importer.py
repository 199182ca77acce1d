"""What the IR knows of a .pte: types, names, and the layer of every node."""

import torch
from c_assembler import Assembler
from small_programs import ops

from optrail._compiler.importing.importer import imported
from optrail._compiler.ir.locations import Layer
from optrail._compiler.ir.weighted import product_of
from optrail._compiler.origins import Origins
from optrail._pte.reader import load_pte
from optrail._target.interface import interface_of


def unrolled():
    """Two steps that each transpose one weight, and then a head."""
    calls, y = Assembler(constants=0), torch.randn(1, 3)
    weight, head = calls.constant(torch.randn(3, 3)), calls.constant(torch.randn(3, 2))
    for _ in range(2):
        y = calls.call("mm.out", y, calls.call("t_copy.out", weight))
        y = calls.call("tanh.out", y)
    return interface_of(load_pte(calls.pte([calls.call("mm.out", y, head)])))


def test_nodes_and_tensors_carry_the_models_names():
    step, head = Layer("step (Linear)", "step"), Layer("head (Linear)", "head")
    origins = Origins({**dict.fromkeys(range(6), step), 6: head}, {1: "head.weight"})
    *steps, last, copy = ops(imported(unrolled(), origins))
    assert {op.layer for op in steps} == {step}
    assert (last.layer, last.location.operator, copy.layer) == (head, "mm", None)
    weight = product_of(last).weights.symbol
    assert (weight.name, weight.layer) == ("head.weight", head)
    assert (weight.type, last.result.symbol.type.shape) == (((3, 2), "float32"), (1, 2))
    assert copy.result.symbol.name == "y"


def test_without_names_the_calls_that_share_a_weight_are_one_layer():
    *computing, _ = ops(imported(unrolled(), Origins()))
    assert [op.layer.name for op in computing] == [
        *["mm (instruction 1)", "tanh"] * 2,
        "mm (instruction 6)",
    ]
