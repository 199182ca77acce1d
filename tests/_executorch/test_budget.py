"""The budget against an emulator's figures, the host's runtime, and Arm's compiler."""

import ctypes
import platform
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from executorch import exir
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Function, lower, outputs_of, tool
from toolchain import FLAGS, compile_for_m4, runtime_libraries
from torch import nn
from torch.export import Dim

import optrail
from optrail._executorch import memory

pytestmark = pytest.mark.slow

FIGURES = ("pte_bytes", "planned_bytes", "method_allocator_bytes", "temp_bytes")


def unrolled(steps, inputs=1, hidden=3):
    model = outputs_of(nn.LSTM(inputs, hidden, batch_first=True))
    return lower(model, torch.zeros(1, steps, inputs))


def mlp():
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
    return lower(model, torch.zeros(1, 8))


def branch(x):
    return torch.cond(x.sum() > 0, lambda t: t.tanh(), lambda t: t * 2, (x,))


# Measured on an emulated Cortex-M4; docs/measurements.md has the method.
EMULATOR = {
    "lstm, 5 steps": (lambda: unrolled(5), (18848, 560, 13060, 93)),
    "lstm, 20 steps": (lambda: unrolled(20), (62496, 2032, 45704, 93)),
    "lstm, 100 steps": (lambda: unrolled(100), (294816, 9840, 219784, 93)),
    "large lstm, 20 steps": (lambda: unrolled(20, 16, 64), (145792, 87552, 45704, 93)),
    "mlp": (mlp, (3024, 608, 976, 93)),
    "cond": (lambda: lower(Function(branch), torch.ones(3)), (2056, 80, 756, 73)),
}
# At -Os. The `cond` took its costlier branch.
INSTRUCTIONS = dict(
    zip(EMULATOR, (135_758, 513_093, 2_526_073, 57_096_189, 37_471, 3700), strict=True)
)


@pytest.mark.pinned
@pytest.mark.parametrize(
    ("make", "measured", "instructions"),
    [(*case, INSTRUCTIONS[name]) for name, case in EMULATOR.items()],
    ids=EMULATOR,
)
def test_the_emulators_figures_to_the_byte(make, measured, instructions):
    budget = optrail.budget(make())
    assert tuple(getattr(budget, figure) for figure in FIGURES) == measured
    assert budget.caveats == ()
    assert budget.instructions["Os"] == pytest.approx(instructions, rel=0.1)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the host probe is for x86-64 Linux")
    libraries = runtime_libraries()
    probe = tmp_path_factory.mktemp("probe") / "probe.so"
    source = Path(__file__).parents[1] / "native/probe.cpp"
    subprocess.run(
        [tool("g++"), *FLAGS, "-shared", "-fPIC", source, *libraries, "-o", probe],
        check=True,
    )
    function = ctypes.CDLL(str(probe)).load
    function.argtypes = [ctypes.c_char_p, *[ctypes.c_size_t] * 6]
    function.restype = ctypes.c_long

    def call(pte, pool=1 << 22, temp=1 << 16, misalign=0, arenas=9, run=False):
        return function(pte, len(pte), misalign, pool, temp, arenas, run)

    return call


@pytest.fixture(scope="module")
def stateful():
    return optrail.as_stateful(nn.LSTM(1, 3)).to_executorch().buffer


def assert_exact_on_the_host(load, pte):
    methods = optrail.read_pte(pte).methods
    used = sum(memory.method_allocator_bytes(m, memory.LAYOUT_64_BIT) for m in methods)
    temp = max(memory.temp_bytes(m, memory.LAYOUT_64_BIT) for m in methods)
    assert load(pte) == used
    assert load(pte, used, temp) == used
    assert load(pte, used - 1, temp) == load(pte, used, temp - 1) == -0x21


# Between them: every kind of value, every kind of instruction, and odd alignments.
PIECES = {
    "int list": lambda x: x.flip(-1),
    "tensor list": lambda x: torch.cat([x, x * 2, x], -1),
    "optional list": lambda x: x[..., torch.tensor([1, 0])],
    "string": lambda x: F.gelu(x, approximate="tanh"),
    "double": lambda x: F.leaky_relu(x, 0.3),
    "double list": lambda x: F.interpolate(x.reshape(1, 1, 1, -1), scale_factor=2.0),
    "rank": lambda x: x.unsqueeze(0).relu(),
    "scalar": lambda x: x * x.sum(),
    "branch": lambda x: torch.cond(
        x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,)
    ),
}


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(sorted(PIECES)), min_size=1, max_size=4),
    st.lists(st.integers(2, 4), min_size=2, max_size=3),
    st.integers(1, 5),
    st.booleans(),
)
def test_generated_models_in_the_real_runtime(load, pieces, shape, inputs, dynamic):
    def forward(*xs):
        return [PIECES[piece](sum(xs)) for piece in pieces]

    torch.compiler.reset()  # Or `cond` remembers the last example's sizes.
    rows = {0: Dim("rows", max=8)} if dynamic else None
    xs = [torch.ones(shape) for _ in range(inputs)]
    pte = lower(Function(forward), *xs, dynamic_shapes=((rows,) * inputs,))
    assert_exact_on_the_host(load, pte)


def test_recurrent_forms_in_the_real_runtime(load, walk, stateful):
    looped = optrail.as_scan(nn.LSTM(1, 3))
    assert_exact_on_the_host(load, walk.pte)
    assert_exact_on_the_host(load, lower(looped, torch.ones(7, 1, 1)))
    assert_exact_on_the_host(load, stateful)

    both, one = optrail.budget(stateful), optrail.budget(stateful, method="reset")
    assert [method.name for method in both.methods] == ["forward", "reset"]
    assert one.methods == both.methods[1:] and one.pool_bytes < both.pool_bytes
    assert [(c.figure, c.status) for c in both.caveats] == [
        ("planned_bytes", "upper bound")
    ]


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((1000,), 0, torch.float32),
        ((300, 2), 0, torch.int8),
        ((2, 90), -1, torch.double),
    ],
)
def test_topk_runs_in_its_temporary_memory_and_no_less(load, shape, axis, dtype):
    model = Function(lambda x: x.topk(2, axis)[0])
    pte = lower(model, torch.ones(shape, dtype=dtype))
    budget = optrail.budget(pte)
    assert budget.temp_bytes == 16 * shape[axis]
    assert "temp_bytes" not in [caveat.figure for caveat in budget.caveats]
    assert load(pte, temp=budget.temp_bytes, run=True) > 0
    assert load(pte, temp=budget.temp_bytes - 1, run=True) == -0x21


def test_the_error_codes_of_the_firmware_page(load, walk, stateful):
    assert load(walk.pte, misalign=4) == -0x12
    assert load(stateful, arenas=2) > 0 and load(stateful, arenas=1) == -0x12
    assert load(lower(Function(lambda x: x.sort()[0]), torch.ones(3))) == -0x14

    unusual = (torch.ones(3, dtype=torch.complex64),)
    flip = torch.export.export(Function(lambda x: x.flip(0)), unusual)
    unchecked = exir.EdgeCompileConfig(_check_ir_validity=False)
    rejected = exir.to_edge(flip, compile_config=unchecked).to_executorch().buffer
    assert load(rejected) > 0 and load(rejected, run=True) == -0x12


def test_the_32_bit_sizes_are_those_of_arms_compiler(tmp_path):
    m4 = memory.LAYOUT_32_BIT
    sizes = {
        "sizeof(EValue)": m4.value,
        "alignof(EValue)": 8,
        "alignof(int64_t)": 8,
        "sizeof(Tensor)": m4.pointer,
        "sizeof(OpFunction)": m4.pointer,
        "sizeof(TensorImpl)": m4.tensor_impl,
        "alignof(TensorImpl)": m4.pointer,
        "sizeof(std::optional<Tensor>)": m4.optional_tensor,
        "sizeof(BoxedEvalueList<int64_t>)": m4.boxed_list,
        "sizeof(BoxedEvalueList<Tensor>)": m4.boxed_list,
        "sizeof(BoxedEvalueList<std::optional<Tensor>>)": m4.boxed_list,
        "sizeof(ArrayRef<char>)": m4.span,
        "sizeof(InstructionArgs)": m4.span,
        "sizeof(TensorMeta)": m4.tensor_meta,
        "sizeof(Kernel)": m4.kernel,
        "sizeof(Named)": m4.named_data,
        "alignof(Named)": 8,
    }
    headers = (
        "executor/method.h",
        "core/freeable_buffer.h",
        "kernel/operator_registry.h",
    )
    lines = [f"#include <executorch/runtime/{header}>" for header in headers]
    lines += ["using namespace executorch::runtime;", "using namespace etensor;"]
    # NamedData, whose own header needs generated code that the wheel omits.
    lines += ["struct Named { const char* key; FreeableBuffer buffer; };"]
    lines += [f"static_assert({size} == {value});" for size, value in sizes.items()]
    assert compile_for_m4("\n".join(lines), tmp_path).is_file()


def test_a_model_gives_the_budget_of_its_file(walk):
    assert optrail.budget() == optrail.budget(walk.pte)
