"""Counting a call: its cycles, its flash reads, and loops that are not run."""

import numpy as np
import pytest
import torch
from support import Function, lower
from torch import nn

import optrail
from optrail._pte.reader import load_pte
from optrail._target import measure as measuring
from optrail._target.compilers import find_compiler
from optrail._target.costs import cycles_by_function, total
from optrail._target.counting import CycleCounter
from optrail._target.emulator import Emulator
from optrail._target.image import build
from optrail._target.interface import header_text, interface_of

LAYERS = """
    static const float weights[ROWS * 64] = {1};
    static float h[ROWS];
    __attribute__((noinline)) static void layer(const float *w, int rows) {
        for (int row = 0; row < rows; row++) {
            float sum = 1;
            for (int i = 0; i < 64; i++) sum += w[row * 64 + i] * h[i];
            h[row] = sum > 2 ? 1 / sum : sum;
        }
    }"""
STEPS = "for (int t = 0; t < STEPS; t++) layer(weights, ROWS); *y = h[0];"


@pytest.fixture(scope="module")
def built():
    interface = interface_of(load_pte(lower(nn.ReLU(), torch.ones(1))))

    def image(body, before="", compiler="gcc", **sizes):
        defines = "".join(f"#define {name} {size}\n" for name, size in sizes.items())
        source = f"""#include "model.h"\n{defines}{before}
            int model_init(void) {{ return 0; }}
            void model_reset(void) {{}}
            int model_run(const float *x, float *y) {{ {body} return 0; }}"""
        files = {"model.c": source, "model.h": header_text(interface)}
        return build(files, "model", find_compiler(compiler)), interface

    return image


def counted(image, exact_events):
    """The cost, and the work that counting it took."""
    emulator = Emulator(*image)
    counter = CycleCounter(emulator._core, exact_events)
    profile = counter.count(lambda: emulator.run(np.ones(1)))
    return total(profile.values()), counter.events


def test_a_taken_branch_refills_the_pipeline(built):
    loop = 'int n = N; asm volatile(".balign 4; 1: subs %0, #1; bne 1b" : "+l"(n));'
    few, many = (counted(built(loop, N=n), 1e9)[0] for n in (100, 200))
    assert (many.instructions - few.instructions, many.cycles - few.cycles) == (
        200,
        300,
    )


def test_a_conditional_load_from_flash_does_not_derail_the_count(built):
    body = """int n; asm volatile("cmp %1, #0; ite ne; ldrne %0, [%1]; moveq %0, #1;"
        "b 1f; 1: movs %0, #0; movs %0, #7" : "=&l"(n) : "l"(&weight) : "cc");
        if (n != 7) return 1;"""
    assert counted(built(body, "const int weight = 3;"), 1e9)[0].wide_misses > 1


@pytest.mark.parametrize(
    ("kind", "stride", "narrow", "wide"),
    [
        ("const float", 1, 2048, 1024),
        ("const short", 1, 1024, 512),
        ("const char", 1, 512, 256),
        ("const float", 65, 4096, 4096),
        ("float", 1, 0, 0),
    ],
)
def test_weights_in_flash_are_fetched_by_its_width(built, kind, stride, narrow, wide):
    body = f"for (int i = 0; i < 4096; i++) *y += w[i * {stride} % 4096];"
    cost, _ = counted(built(body, f"{kind} w[4096] = {{1}};"), 1e9)
    assert narrow < cost.narrow_misses < narrow + 32, "the rest is code"
    assert wide < cost.wide_misses < wide + 16


def test_each_flash_caches_eight_of_its_own_lines(built):
    def misses(words, rounds):
        body = f"for (int i = 0; i < {words * rounds}; i++) *y += w[i % {words}];"
        table = "const float w[128] __attribute__((aligned(32))) = {1};"
        return np.array(counted(built(body, table), 1e9)[0][2:])

    further = {words: misses(words, 5) - misses(words, 4) for words in (32, 64, 128)}
    np.testing.assert_equal(further, {32: [0, 0], 64: [0, 16], 128: [64, 32]})


def test_loads_overlap_only_in_one_memory_call_by_call(built):
    pair = """const int f = 1; int r = 1;
        __attribute__((noipa)) void pair(const int *a, const int *b) {
            asm volatile("ldr r2, [%0]; ldr r3, [%1]" :: "l"(a), "l"(b) : "r2", "r3");
        }
        const int *volatile at[] = {PLACES};"""
    body = "pair(at[0], at[1]); pair(at[2], at[3]);"

    def cycles(places):
        return counted(built(body, pair, PLACES=places), 1e9)[0].cycles

    in_ram = cycles("&r, &r, &r, &r")
    assert cycles("&f, &f, &r, &r") == in_ram
    assert cycles("&r, &r, &f, &r") == in_ram + 1
    assert cycles("&r, &f, &f, &r") == in_ram + 2


@pytest.mark.parametrize("compiler", ["gcc", "zig"])
def test_counting_does_not_grow_with_the_window_or_the_layer(built, compiler):
    small = built(STEPS, LAYERS, compiler, STEPS=10, ROWS=64)
    large = built(STEPS, LAYERS, compiler, STEPS=10_000, ROWS=640)
    (exact, _), (advanced, events) = counted(small, 1e9), counted(small, 0)
    assert all(0.99 * a <= b <= 1.05 * a for a, b in zip(exact, advanced, strict=True))
    assert advanced.cycles >= exact.cycles
    cost, more_events = counted(large, 0)
    assert cost.cycles == pytest.approx(10_000 * exact.cycles, rel=0.05)
    assert more_events < 3 * events


@pytest.mark.parametrize(
    "body",
    [
        # Work that starts late, that lengthens, and that only some data causes.
        "for (int t = 0; t < 6000; t++) for (int i = t > 4000 ? 9 : 1; i; i--) v++;",
        "for (int t = 0; t < 300; t++) for (int i = 0; i < t; i++) v++;",
        "for (int t = 0; t < 9000; t++) if ((v = v * 69069 + 1) >> 31) *y /= *x;",
        # Its counter is not among the words that are advanced.
        "for (v = 0; v < 9000; v++) *y /= *x;",
    ],
)
def test_an_uneven_loop_is_never_counted_short(built, monkeypatch, body):
    image = built(body, "volatile unsigned v;")
    monkeypatch.setattr(measuring, "EXACT_EVENTS", 0)
    exact, _ = counted(image, 1e9)
    assert 1 <= measuring.measure(*image, [[np.ones(1)]]).cycles / exact.cycles < 2


def test_the_costliest_call_counts_and_a_long_one_gives_no_outputs(built):
    image = built("for (v = 0, *y = *x; *y < 9; ++*y) v++;", "volatile int v;")
    calls = [[np.full(1, start)] for start in (8, 0, 5)]
    every, longest = (measuring.measure(*image, c) for c in (calls, calls[1:2]))
    assert every.cost == longest.cost and len(every.outputs) == 3
    run = measuring.measure(*built(STEPS, LAYERS, STEPS=10_000, ROWS=64), calls)
    assert run.outputs == [] and run.stack_bytes > 0
    assert next(iter(cycles_by_function(run.profile))) == "layer"


@pytest.mark.slow
def test_a_deadline_counts_the_arms_that_the_inputs_never_take():
    def heavy(self, x):
        return self.layer(x).tanh()

    def nested(self, x):
        def rare(x):
            return torch.cond(x.sum() < 1e31, torch.neg, lambda x: heavy(self, x), (x,))

        return torch.cond(x.sum() > 1e30, rare, torch.sigmoid, (x,))

    layer, x = nn.Linear(32, 32), torch.ones(1, 32)
    always = optrail.fit(lower(Function(heavy, layer=layer), x))
    limits = {"mhz": 1, "deadline": 0.9e-6 * always.cycles, "wait_states": 0}
    seldom = optrail.fit(lower(Function(nested, layer=layer), x), **limits)
    assert seldom.cycles > always.cycles and seldom.fits is False
