"""The budget against an emulator's figures, the host's runtime, and Arm's compiler."""

import ctypes
import json
import platform
import re
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from executorch.exir import ExecutorchBackendConfig
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Function, lower, outputs_of, tool
from toolchain import FLAGS, WHEEL, compile_for_m4
from torch import nn
from torch.export import Dim

import optrail
from optrail._budget import memory
from optrail._budget.sizes import parse_size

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


@pytest.mark.pinned
@pytest.mark.parametrize(("make", "measured"), EMULATOR.values(), ids=EMULATOR)
def test_the_emulators_figures_to_the_byte(make, measured):
    budget = optrail.budget(make())
    assert tuple(getattr(budget, figure) for figure in FIGURES) == measured
    assert budget.caveats == ()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the host probe is for x86-64 Linux")
    import executorch.runtime  # noqa: F401

    mapped = re.findall(r"/\S+\.so\S*", Path("/proc/self/maps").read_text())
    libraries = sorted(
        {path for path in mapped if path.startswith(str(WHEEL.resolve()))}
    )
    probe = tmp_path_factory.mktemp("probe") / "probe.so"
    source = Path(__file__).parent / "native/probe.cpp"
    subprocess.run(
        [tool("g++"), *FLAGS, "-shared", "-fPIC", source, *libraries, "-o", probe],
        check=True,
    )
    function = ctypes.CDLL(str(probe)).load
    function.argtypes = [ctypes.c_char_p, *[ctypes.c_size_t] * 4]
    function.restype = ctypes.c_long

    def call(pte, method_bytes=1 << 22, temp_bytes=1 << 16, misalign=0):
        return function(pte, len(pte), misalign, method_bytes, temp_bytes)

    return call


def assert_exact_on_the_host(load, pte):
    methods = optrail.read_pte(pte).methods
    used = sum(memory.method_allocator_bytes(m, memory.X86_64) for m in methods)
    temp = max(memory.temp_bytes(m, memory.X86_64) for m in methods)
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


def test_recurrent_forms_in_the_real_runtime(load, walk):
    lstm = nn.LSTM(1, 3)
    assert_exact_on_the_host(load, walk.pte)
    assert_exact_on_the_host(load, lower(optrail.as_scan(lstm), torch.ones(7, 1, 1)))
    stateful = optrail.as_stateful(lstm).to_executorch().buffer
    assert_exact_on_the_host(load, stateful)

    both, one = optrail.budget(stateful), optrail.budget(stateful, method="reset")
    assert [method.name for method in both.methods] == ["forward", "reset"]
    assert one.methods == both.methods[1:] and one.pool_bytes < both.pool_bytes
    assert [(c.figure, c.status) for c in both.caveats] == [
        ("planned_bytes", "upper bound")
    ]


def test_the_other_two_error_codes(load, walk):
    assert load(walk.pte, misalign=4) == -0x12
    assert load(lower(Function(lambda x: x.sort()[0]), torch.ones(3))) == -0x14


def test_the_32_bit_sizes_are_those_of_arms_compiler(tmp_path):
    m4 = memory.CORTEX_M4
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


def test_inexact_figures_are_marked():
    def marks(model, **options):
        budget = optrail.budget(lower(model, torch.ones(4), **options), ram="64K")
        assert str(budget).startswith("May fit.")
        return [(caveat.figure, caveat.status) for caveat in budget.caveats]

    assert marks(Function(lambda x: x.topk(2)[0])) == [("temp_bytes", "lower bound")]
    assert marks(Function(lambda x: x.sort()[0])) == [("temp_bytes", "unverified")]
    external = ExecutorchBackendConfig(external_constants=True)
    assert ("pte_bytes", "lower bound") in marks(nn.Linear(4, 4), config=external)


def test_fitting_is_decided_to_the_byte(cli, pte_file):
    budget = json.loads(cli("budget", pte_file, "--json").out)
    ram, flash = budget["ram_bytes"], budget["pte_bytes"]
    assert budget["fits"] is None and budget["weight_bytes"] == 72 * 4
    assert ram == sum(budget[figure] for figure in (*FIGURES[1:], "registry_bytes"))
    assert cli("budget", pte_file, "--ram", ram, "--flash", flash).code == 0
    assert cli("budget", pte_file, "--ram", ram, "--flash", flash - 1).code == 1
    result = cli("budget", pte_file, "--ram", ram - 1)
    text = " ".join(result.out.split())
    assert result.code == 1 and text.startswith("Does not fit.")
    assert (
        "(1 over)" in text
        and "of it the method allocator" in text
        and "the stack" in text
    )


def test_a_model_gives_the_budget_of_its_file(walk):
    assert optrail.budget() == optrail.budget(walk.pte)


def test_sizes():
    texts = ("64K", "64kb", "64 KiB", "0x10000", "0.0625M", 65536)
    assert {parse_size(text) for text in texts} == {65536}
    for text in ("", "0", "-1", "64X", "K", "1e9"):
        with pytest.raises(optrail.InputError, match="not a size"):
            parse_size(text)
