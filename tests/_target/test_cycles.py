"""Modelled cycles: the manual's timings, flash reads, and loops that are not run."""

import numpy as np
import pytest
import torch
from support import Function, lower
from torch import nn

import optrail
from optrail._pte.reader import load_pte
from optrail._target import measure as measuring
from optrail._target.chip import CORTEX_M4
from optrail._target.compilers import find_compiler
from optrail._target.costs import cycles_by_function, total
from optrail._target.counting import CycleCounter
from optrail._target.emulator import Emulator
from optrail._target.image import build
from optrail._target.interface import header_text, interface_of
from optrail._target.pricing import Disassembler, cycles

#: Machine code, and the cycles that Arm's manual gives it.
TIMINGS = {
    "ldr r0,[r1]; ldr r2,[r3]": ("0868 1a68", 3),
    "ldr r0,[r1]; ldr r2,[r0]": ("0868 0268", 4),
    "ldrd r0,r1,[r2]": ("d2e9 0001", 3),
    "ldm r0!,{r1-r4}": ("1ec8", 5),
    "vldmia r0!,{s0-s7}": ("b0ec 080a", 9),
    "vpush {d8-d9}": ("2ded 048b", 5),
    "sxtb16 r0,r1; smlad r2,r0,r3,r2": ("2ffa 81f0 20fb 0322", 2),
    "vfma s0,s1,s2; vadd s3,s0,s0": ("a0ee 810a 70ee 001a", 4),
    "vmul s0,s1,s2; vadd s3,s3,s0": ("20ee 810a 71ee 801a", 3),
    "vmul s0,s1,s2; vadd s3,s3,s4": ("20ee 810a 71ee 821a", 2),
    "vdiv s0,s1,s2": ("80ee 810a", 14),
    "cmp r0,#0; it eq; ldreq r1,[r2]": ("0028 08bf 1168", 3),
}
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


@pytest.mark.parametrize("assembly", TIMINGS)
def test_instructions_cost_what_the_manual_says(assembly):
    code, expected = TIMINGS[assembly]
    block = Disassembler().instructions(bytes.fromhex(code))
    assert len(block) == len(assembly.split(";"))
    assert cycles(block, CORTEX_M4) == expected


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
    assert counted(built(body, "const int weight = 3;"), 1e9)[0].flash_misses > 1


@pytest.mark.parametrize(
    ("kind", "stride", "lines"),
    [
        ("const float", 1, 1024),
        ("const short", 1, 512),
        ("const char", 1, 256),
        ("const float", 65, 4096),
        ("float", 1, 0),
    ],
)
def test_weights_in_flash_are_fetched_by_the_line(built, kind, stride, lines):
    body = f"for (int i = 0; i < 4096; i++) *y += w[i * {stride} % 4096];"
    cost, _ = counted(built(body, f"{kind} w[4096] = {{1}};"), 1e9)
    assert lines < cost.flash_misses < lines + 16, "the rest is code"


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
