"""The pipeline itself: its verifier, its dumps, and whom it blames."""

import re

import pytest
import torch
from c_assembler import Assembler
from c_host import assert_same, run_c

from optrail._compiler import passes
from optrail._compiler.backend import refusals, translate
from optrail._compiler.errors import CompilerBug
from optrail._compiler.ir.locations import NOWHERE, Layer
from optrail._compiler.ir.nodes import FunctionCall, Op
from optrail._compiler.operators import OPERATORS
from optrail._compiler.origins import Origins
from optrail._compiler.passes.quantization import Rounding
from optrail._pte.reader import load_pte


@pytest.fixture(scope="module")
def layer():
    calls, x = Assembler(constants=0), torch.randn(1, 32)
    bias, weight = calls.constant(torch.randn(40)), calls.constant(torch.randn(32, 40))
    y = calls.call("addmm.out", bias, x, weight)
    calls.call("sin.out", y)
    y = calls.call("_softmax.out", calls.call("tanh.out", y), 1, False)
    return calls.pte([y]), x, y


def test_the_ir_is_shown_after_each_pass(layer):
    pte = load_pte(layer[0])
    shown = translate(pte, weights="int8", explain=True).explanation
    assert list(shown) == ["import", *passes.pipeline(Rounding())]
    assert "= sin(" in shown["import"] and "= sin(" not in shown["eliminate-dead-code"]
    assert re.search(r"matmul\(.*w1: float32\[1, 32, 40\]", shown["import"])
    assert "w1: packed int8" in shown["quantize-weights"]
    assert "matmul(" not in shown["select-kernels"]
    assert not translate(pte).explanation


def _drop_the_first(program):
    del program.run[0]


def _write_the_input(program):
    first = program.run[0]
    program.run.append(Op(NOWHERE, "copy", first.reads[:1], (), print))


@pytest.mark.parametrize(
    ("after", "fault", "message"),
    [
        ("eliminate_dead_code", _drop_the_first, "nothing has written"),
        ("eliminate_dead_code", _write_the_input, "writes to a constant or an input"),
        (
            "select_kernels",
            lambda p: p.run.append(FunctionCall(NOWHERE, "op_no", ())),
            "no kernel",
        ),
        ("plan_memory", lambda p: p.plan.offsets.clear(), "no place in the arena"),
    ],
)
def test_the_verifier_names_a_faulty_pass(layer, monkeypatch, after, fault, message):
    right = getattr(passes, after)
    monkeypatch.setattr(passes, after, lambda program: (right(program), fault(program)))
    with pytest.raises(
        CompilerBug, match=f"{after.replace('_', '-')}.*{message}.*a bug"
    ):
        translate(load_pte(layer[0]))


def test_a_bug_in_an_operator_is_not_blamed_on_the_file(layer, monkeypatch):
    monkeypatch.setitem(OPERATORS, "aten::tanh.out", lambda p, out, x: x.reshaped(7))
    with pytest.raises(CompilerBug, match="a bug in optrail") as caught:
        translate(load_pte(layer[0]))
    assert "damaged" not in str(caught.value)


@pytest.mark.slow
def test_any_names_give_c_that_runs(layer, tmp_path):
    pte, x, y = layer
    layers = {0: Layer("*/ #error\n", "*/"), 2: Layer("??/", "??/")}
    origins = Origins(layers, dict.fromkeys(range(20), "weight"))
    assert_same(*run_c(tmp_path, pte, [[x]], origins=origins), [y])


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.half])
def test_refusals_are_the_translations_own(dtype):
    calls = Assembler(constants=0)
    calls.call("abs.out", torch.ones(2, dtype=dtype))
    expected = ("the dtype float16",) * (dtype == torch.half)
    assert refusals(load_pte(calls.pte())) == expected
