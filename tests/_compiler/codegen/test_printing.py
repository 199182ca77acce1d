"""The IR as C: its statements, its names, and the kernels that go with it."""

import pytest
from small_programs import Sketch, random

from optrail._compiler.codegen import library
from optrail._compiler.codegen.c_files import Signatures, c_files
from optrail._compiler.codegen.names import Names
from optrail._compiler.codegen.statements import statements
from optrail._compiler.ir.locations import Location
from optrail._compiler.ir.nodes import Branch
from optrail._compiler.passes.memory import plan_memory
from optrail._compiler.passes.selection import select_kernels

PROTOTYPES = {
    "init_prototype": "int model_init(void)",
    "reset_prototype": "void model_reset(void)",
    "run_prototype": "int model_run(const float *x,\n    const float *z, float *y)",
}


def printed(program, **options):
    body = statements(program.run, Names(program, ()), **options)
    return [" ".join(statement.text.split()) for statement in body]


def looped():
    sketch = Sketch()
    x, state = sketch.input(3, 4), sketch.state(4)
    sketch.layer("encoder")
    with sketch.builder.loop("step", 3) as step:
        sketch.store(state, sketch.each("mul", x[step], 2.0))
    return sketch.output(state)


def test_operators_show_their_types_and_calls_are_c():
    program = looped()
    typed = "encoder_t2: float32[4] = mul(x + 4 * step: float32[4], 2.0) /* 0 mul */"
    assert printed(program)[2] == typed
    select_kernels(program)
    assert printed(program) == [
        "for (int step = 0; step < 3; step++) {",
        "/* Layer: encoder (Layer) */",
        "op_mul_vs(encoder_t2, x + 4 * step, 2.0f, 4); /* 0 mul */",
        "op_copy(h_state, encoder_t2, 4); /* 1 copy_ */",
        "}",
        "op_copy(y, h_state, 4);",
    ]


def test_each_statement_knows_its_line_in_the_file():
    select_kernels(program := looped())
    plan_memory(program)
    names = Names(program, ())
    signatures = Signatures("model", PROTOTYPES, ("x", "z", "y"))
    texts, run = c_files(program, names, signatures, statements(program.run, names), [])
    lines = texts["model.c"].split("\n")
    assert [lines[number - 1] for number in run] == [s.text for s in run.values()]
    assert run[min(run)].text == "    (void)z;" and len(run) == 7


def test_running_both_arms_moves_no_line():
    sketch = Sketch()
    x = sketch.input(1)
    sketch.program.run.append(Branch(Location(), x.reshaped(), Location()))
    assert printed(sketch.program) == ["if (x[0]) {", "} else {", "}"]
    assert printed(sketch.program, both_arms=True) == [
        "if (take_arm_anyway(x[0])) {",
        "} if (take_arm_anyway(true)) {",
        "}",
    ]


@pytest.mark.parametrize(
    ("parameter", "name"),
    [
        ("lstm.weight_hh_l0", "lstm_weight_hh"),
        ("lstm.weight_hh_l1_reverse", "lstm_weight_hh_l1_reverse"),
        ("lstm.bias_hh_l0 and lstm.bias_ih_l0", "lstm_bias"),
        ("0.weight", "layer0_weight"),
        ("", "head_w1"),
        ("model.run", "model_run_data"),
        ("float", "float_data"),
        ("größe", "gr_e_data"),
        ("*/ #error", "head_w1"),
    ],
)
def test_arrays_are_named_after_parameters(parameter, name):
    sketch = Sketch()
    x = sketch.input(1, 2)
    sketch.layer("head")
    weight = sketch.weight(random(2, 3), parameter)
    program = sketch.output(sketch.linear(x, weight))
    assert Names(program, ())[weight.buffer] == name
    assert Names(program, {name})[weight.buffer] == f"{name}_2"


def test_a_definition_comes_after_those_that_it_uses():
    own = {"outer": "inner(); /* unused() */", "inner": "bits_of()", "unused": ""}
    *_, used, inner, outer = library.needed_by("outer(x);", own)
    assert used == library.definitions()["bits_of"]
    assert (inner, outer) == (own["inner"], own["outer"])
