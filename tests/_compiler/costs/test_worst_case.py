"""No input takes longer than the cycles that are reported."""

from functools import partial

import numpy as np
import pytest
import torch
from c_assembler import Assembler
from c_cells import Cells

from optrail._compiler.backend import translate
from optrail._compiler.costs.worst_case import at_worst
from optrail._compiler.ir.nodes import FunctionCall
from optrail._pte.reader import load_pte
from optrail._target.compilers import find_compiler
from optrail._target.costs import total
from optrail._target.image import build
from optrail._target.interface import header_text, interface_of
from optrail._target.measure import measure
from optrail._target.probing import Prober, Write

pytestmark = pytest.mark.slow
UNARY = """abs acos asin atan ceil cos cosh elu erf exp expm1 floor gelu hardtanh isinf
    leaky_relu log log10 log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid
    sign sin sinh sqrt tan tanh trunc"""
BINARY = """atan2.out div.out floor_divide.out fmod.Tensor_out ge.Tensor_out maximum.out
    minimum.out logical_or.out pow.Tensor_Tensor_out remainder.Tensor_out"""


def linked(calls, compiler="gcc", outputs=None, **options):
    pte = load_pte(calls.pte(outputs))
    c, interface = translate(pte, **options), interface_of(pte)

    def link(files):
        files = {**files, "model.h": header_text(interface)}
        return build(files, "model", find_compiler(compiler))

    return c, interface, link(c.files), link


def priced(calls, **options):
    """The example's cost, the worst, and a function that counts any other inputs."""
    c, interface, image, link = linked(calls, **options)
    example = measure(image, interface, [calls.inputs], c.lookup_tables)
    worst = at_worst(example, c, interface, image, link)
    return (
        example,
        worst,
        partial(measure, image, interface, lookup_tables=c.lookup_tables),
    )


def cycles_by_line(profile):
    lines = {place.line for place in profile}
    return {
        line: total(cost for at, cost in profile.items() if at.line == line).cycles
        for line in lines
    }


def any_float(draw):
    """Half are of everyday sizes, and half of any size."""
    if draw.random() < 0.5:
        return draw.choice([draw.normal(0, 3), draw.integers(-20, 20) / 2])
    return draw.choice([-1, 1]) * 10 ** draw.uniform(-44, 38.5)


@pytest.mark.parametrize("compiler", ["gcc", "zig"])
def test_no_number_is_slower_than_the_one_that_is_priced(compiler):
    calls = Assembler(constants=0)
    a, b = calls.input(torch.ones(2)), calls.input(torch.ones(2))
    for name in UNARY.split():
        calls.call(f"{name}.out", a)
    for name in BINARY.split():
        calls.call(name, a, b)
    c, interface, image, link = linked(calls, compiler)
    example = measure(image, interface, [calls.inputs])
    worst = cycles_by_line(at_worst(example, c, interface, image, link).profile)
    kernels = {
        line: n.kernel for line, n in c.nodes.items() if isinstance(n, FunctionCall)
    }
    prober, draw, slower = Prober(image, interface, {}), np.random.default_rng(0), {}
    for _ in range(60):
        numbers = [any_float(draw) for _ in "ab"]
        data = [np.full(2, number, np.float32).tobytes() for number in numbers]
        writes = [Write("x0", 0, data[0]), Write("x1", 0, data[1])]
        profile = prober.count(dict.fromkeys(kernels, writes), skip_others=False)
        for line, cycles in cycles_by_line(profile).items():
            if cycles > worst.get(line, 0):
                slower[kernels.get(line)] = numbers, cycles, worst.get(line)
    assert not slower


def test_a_search_is_priced_in_its_worst_order():
    calls = Assembler(constants=0)
    x = calls.input(torch.zeros(2, 40))
    calls.call("topk.values", x, 8)
    calls.call("topk.values", x, 8, 1, False)
    calls.call("argmax.out", x, 1)
    calls.call("_softmax.out", x, 1, False)
    calls.call("any.out", x, 1)
    example, worst, count = priced(calls)
    ramp, draw = np.linspace(-1, 1, 80).reshape(2, 40), np.random.default_rng(0)
    others = ramp, -ramp, draw.normal(0, 1, (2, 40)), np.full((2, 40), np.nan)
    slowest = max(count([[each]]).cycles for each in others)
    assert 1.3 * example.cycles < slowest <= worst.cycles < 2 * slowest


def test_calls_that_are_alike_are_all_priced_and_indices_stay_valid():
    calls = Assembler(constants=0)
    x, table = torch.zeros(1, 16), calls.constant(torch.randn(5, 16))
    for _ in range(3):
        calls.call("sin.out", calls.input(x.clone()))
    calls.call("embedding.out", table, torch.tensor([4]))
    _, worst, count = priced(calls)
    huge = count([[x + 1e12] * 3 + [np.array([0])]]).cycles
    assert huge <= worst.cycles < 1.1 * huge


@pytest.mark.parametrize("weights", ["float32", "int8"])
def test_a_cell_costs_the_same_on_any_input_with_its_waits_for_the_flash(weights):
    calls = Assembler(constants=0)
    state = Cells(calls).lstm(*(torch.zeros(1, size) for size in (8, 16, 16)))
    example, worst, count = priced(calls, outputs=state, weights=weights)
    costs = {
        count([[size * torch.randn_like(each) for each in calls.inputs]]).cost
        for size in (1, 30, 1e9)
    }
    assert costs == {example.cost} and worst.cost == example.cost
