"""Each of the cycle rules, on the fewest instructions that show it."""

import subprocess

import pytest
from elftools.elf.elffile import ELFFile
from support import tool

from optrail._target.chip import CORTEX_M4
from optrail._target.opcodes import Disassembler, Opcode
from optrail._target.pricing import cycles

#: Assembly that starts on a word, and its cycles.
RULES = {
    "loads": {
        "ldr r0,[r1]": 2,
        "ldr r0,[r1]; ldrsh r2,[r3,r4]": 3,
        "vldr s0,[r1]; vldr s1,[r1,#4]; vldr s2,[r2]": 4,
        "vldr d0,[r1]": 3,
        "ldr r0,[r1]; ldr r2,[r0]": 4,
        "ldr pc,[r0]": 4,
        "ldr r0,[r1]; nop": 2,
        "movs r0,#1; nop": 2,
    },
    "a moved base": {
        "ldr r0,[r1],#4; ldr r2,[r1],#4": 4,
        "ldr r0,[r1,#4]!; ldr r2,[r1]": 4,
        "ldr r0,[r1],#4; ldr r2,[r3],#4": 3,
        "ldr r0,[r1]; ldr r2,[r3]; ldr r4,[r3],#4": 4,
        "str r0,[r1],#4; str r2,[r1],#4": 3,
        "str r0,[r1],#4; str r2,[r3],#4": 2,
    },
    "a late address": {
        "adds r1,#4; ldr r0,[r1]": 4,
        "adds r2,#4; ldr r0,[r1,r2]": 4,
        "adds r1,#4; adds r2,#4; ldr r0,[r1]": 4,
        "cmp r1,#4; ldr r0,[r1]": 3,
        "adds r1,#4; vstr s0,[r1]": 4,
        "adds r1,#4; ldm r1!,{r2,r3}": 5,
        "add sp,#8; pop {r4,r5}": 5,
    },
    "stores": {
        "str r0,[r1]; str r2,[r1,#4]": 2,
        "str r0,[r1,r2]": 2,
        "ldr r0,[r1]; str r0,[r2]": 2,
        "str r0,[r1]; ldr r2,[r3]": 4,
        "str r0,[r1,r2]; ldr r2,[r3]": 4,
        "str r0,[r1]; ldm r2!,{r3,r4}": 5,
        "str r0,[r1]; stm r2!,{r3,r4}": 4,
        "vstr s0,[r1]; vldr s1,[r2]": 4,
    },
    "several words": {
        "ldrd r0,r1,[r2]; ldr r3,[r4]": 5,
        "strd r0,r1,[r2]": 3,
        "ldm r0!,{r1-r4}; ldm r0!,{r1-r4}": 10,
        "vldmia r0!,{s0-s7}": 9,
        "vpush {d8-d9}": 5,
    },
    "opcodes that straddle words": {
        "ldr r0,[r1]; vldr s0,[r1]": 4,
        "movs r0,#0; add r8,#1; add r9,#1": 3,
        "movs r0,#0; add r8,#1; add r9,#1; add r10,#1": 5,
        "movs r0,#0; add r8,#1; add r9,#1; add r10,#1; add r11,#1": 6,
    },
    "floats": {
        "vfma.f32 s0,s1,s2; vadd.f32 s3,s0,s0": 4,
        "vmul.f32 s0,s1,s2; vadd.f32 s3,s3,s4": 2,
        "vmul.f32 s0,s1,s2; vadd.f32 s3,s3,s0": 3,
        "vmul.f32 s0,s1,s2; vadd.f32 s0,s3,s4": 2,
        "vmul.f32 s0,s1,s2; vmla.f32 s0,s3,s4": 5,
        "vadd.f32 s0,s1,s2; vstr s0,[r0]": 4,
        "vcvtr.s32.f32 s0,s1; vmov r0,s0": 3,
        "vdiv.f32 s0,s1,s2; vsqrt.f32 s3,s4": 28,
        "vmov s0,s1,r0,r1": 2,
    },
    "integers": {
        "sxtb16 r0,r1; smlad r2,r0,r3,r2": 2,
        "sdiv r0,r1,r2; udiv r3,r1,r2": 24,
        "tbb [pc,r0]": 5,
    },
    "if-then": {
        "cmp r0,#0; it eq; moveq r1,r2": 2,
        "cmp r8,#0; it eq; moveq r1,r2": 3,
    },
}
CASES = [
    pytest.param(text, count, id=f"{rule}: {text}")
    for rule, cases in RULES.items()
    for text, count in cases.items()
]
#: What runs on into each case, and has no effect on it.
BEFORE = Opcode(0, 4, "cmp", "r7, #0")


@pytest.fixture
def assembled(tmp_path):
    def instructions(text):
        path = tmp_path / "case.o"
        command = [tool("arm-none-eabi-as"), "-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16"]
        source = f".syntax unified; .thumb; {text}\n"
        subprocess.run([*command, "-o", path], input=source, text=True, check=True)
        with path.open("rb") as file:
            code = ELFFile(file).get_section_by_name(".text").data()
        block = Disassembler().instructions(code, 0)
        assert len(block) == len(text.split(";"))
        return block

    return instructions


@pytest.mark.parametrize(("text", "expected"), CASES)
def test_instructions_cost_what_the_rules_say(assembled, text, expected):
    assert cycles(assembled(text), CORTEX_M4, BEFORE) == expected


def test_a_jump_costs_more_if_its_target_straddles_words(assembled):
    short, straddling, _, aligned = assembled("nop; add r8,#1; nop; add r8,#1")
    found = [cycles([each], CORTEX_M4, None) for each in (short, straddling, aligned)]
    assert found == [2, 3, 2]


def test_a_block_waits_for_the_one_that_runs_on_into_it(assembled):
    before, load = assembled("adds r1,#4; ldr r0,[r1]")
    assert cycles([load], CORTEX_M4, before) == 3
