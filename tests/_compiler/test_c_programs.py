"""Whole programs as C: loops, branches, state, shared buffers and the text itself."""

import functools
import re
import subprocess

import pytest
import torch
import torch.nn.functional as F
from c_assembler import Assembler
from c_calls import Draw
from c_host import (
    RESET,
    STRICT,
    assert_same,
    run_c,
    run_executorch,
    sources,
    succeed,
    write,
)
from executorch import exir
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from support import Function, lower, outputs_of, tool
from torch import nn
from torch._higher_order_ops.map import map as map_
from torch._higher_order_ops.scan import scan

import optrail
from optrail._compiler.backend import translate
from optrail._compiler.codegen.c_files import SUFFIXES
from optrail._pte.reader import load_pte

pytestmark = pytest.mark.slow


def flat(result):
    return torch.utils._pytree.tree_leaves(result)


@functools.cache
def step():
    torch.manual_seed(0)
    cell = optrail.as_step(nn.LSTM(2, 5))
    return cell, lower(cell, torch.zeros(1, 2), *cell.initial_state())


@functools.cache
def looped():
    torch.manual_seed(0)
    model = outputs_of(nn.GRU(2, 3, bidirectional=True))
    return model, lower(optrail.as_scan(model), torch.zeros(7, 1, 2))


def test_the_unrolled_lstm_matches_the_host_runtime(walk, tmp_path):
    calls = [[torch.randn(1, 5, 1)]]
    assert_same(*run_c(tmp_path, walk.pte, calls), *run_executorch(walk.pte, calls))


def test_a_step_may_write_its_state_over_its_inputs(tmp_path):
    cell, pte = step()
    inputs = torch.randn(1, 2), torch.randn(1, 5), torch.randn(1, 5)
    (outputs,) = run_c(tmp_path, pte, [inputs], shared={0: 1, 1: 1, 2: 2})
    assert_same(outputs, cell(*inputs))


def test_outputs_that_swap_their_inputs_buffers(tmp_path):
    model = Function(lambda a, b, c: (b.clone(), a.clone(), c.flip(0)))
    inputs = tuple(torch.randn(4) for _ in range(3))
    pte = lower(model, *inputs)
    assert_same(*run_c(tmp_path, pte, [inputs], {0: 0, 1: 1, 2: 2}), model(*inputs))


def test_a_scan_is_a_loop(tmp_path):
    model, pte = looped()
    x = torch.randn(7, 1, 2)
    for outputs in run_c(tmp_path, pte, [[x], [x]]):
        assert_same(outputs, [model(x)])
    assert sources(pte)["model.c"].count("for (int step = 0; step < 7; step++)") == 2


def nested(x):
    def inner(total, item):
        total = torch.tanh(total + item)
        return total, total * 2

    def outer(carry, row):
        total, items = scan(inner, carry.clone(), row.clone())
        return total * 0.5, items + carry

    return scan(outer, torch.zeros(2), x)


def delayed(x):
    """The body's output is its old carry, which is overwritten before it is stored."""
    return scan(lambda old, new: (old + new, old.clone()), x[0] * 2, x, reverse=True)


def branching(x):
    def body(carry, row):
        both = (lambda a, b: a + b.cos()), (lambda a, b: (a * b).flip(0))
        carry = torch.cond(row.sum() > 0, *both, (carry, row))
        return carry, carry.mean(0)

    return scan(body, torch.ones(4, 2), x)


def mapped(x):
    return map_(lambda row, first: row.softmax(0) * first, x, x[0] + 1)


@pytest.mark.parametrize("function", [nested, delayed, branching, mapped])
def test_control_flow_matches_eager(function, tmp_path):
    torch.manual_seed(0)
    x = torch.randn(3, 4, 2)
    results = run_c(tmp_path, lower(Function(function), x), [[x], [-x]])
    for outputs, given in zip(results, (x, -x), strict=True):
        assert_same(outputs, flat(function(given)))


def test_state_lasts_between_calls_and_resets_to_its_first_value(tmp_path):
    torch.manual_seed(0)
    model = optrail.as_stateful(
        nn.LSTM(2, 3), (torch.randn(1, 1, 3), torch.zeros(1, 1, 3))
    )
    xs = torch.randn(4, 1, 2)
    calls = [[x] for x in xs]
    results = run_c(tmp_path, model.to_executorch().buffer, [*calls, RESET, *calls])
    assert_same([y for (y,) in results], [model(x).clone() for x in xs] * 2)


def test_a_copy_of_state_keeps_the_old_value(tmp_path):
    def filter_(self, x):
        oldest, last = self.line[:2].clone(), self.last.clone()
        self.last.copy_(oldest)
        self.line.copy_(torch.cat([self.line[2:], x]))
        self.ring[self.count % 3] = x
        self.count += 1
        return oldest, last, self.ring.sum(0), self.count * 1

    model = Function(
        filter_,
        line=torch.arange(6.0),
        last=torch.ones(2),
        ring=torch.zeros(3, 2),
        count=torch.tensor([4]),
    )
    keep = InitializedMutableBufferPass(["line", "last", "ring", "count"])
    xs = torch.randn(5, 2)
    pte = lower(
        model, xs[0].clone(), config=exir.ExecutorchBackendConfig(passes=[keep])
    )
    for outputs, x in zip(run_c(tmp_path, pte, [[x] for x in xs]), xs, strict=True):
        assert_same(outputs, model(x))


def test_indexing_in_place(tmp_path):
    def function(self, x, at):
        self.cache[at] = x
        y = self.cache * 2
        y[at - 1] = x + 1
        return y.sum(0)

    model, x = Function(function, cache=torch.zeros(3, 2)), torch.randn(1, 2)
    config = exir.ExecutorchBackendConfig(run_reinplace_pass=True)
    calls = [(x * n, torch.tensor([n % 3])) for n in range(1, 5)]
    pte = lower(model, *calls[0], config=config)
    assert "aten::index_put_" in load_pte(pte).operators
    assert_same([y for (y,) in run_c(tmp_path, pte, calls)], [model(*c) for c in calls])


def test_unplanned_unused_changed_and_constant_ports(tmp_path):
    def function(self, x, unused, changed, factor):
        changed.add_(1)
        return x.view(6) * factor + changed.view(6), self.table, 7

    model = Function(function, table=torch.arange(3.0))
    planner = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    config = exir.ExecutorchBackendConfig(memory_planning_pass=planner)
    x, unused, changed = (torch.randn(2, 3) for _ in range(3))
    pte = lower(model, x, unused, changed.clone(), 2, config=config)
    total = (2 * x + changed + 1).view(6)
    expected = [changed + 1, total, model.table, torch.tensor(7)]
    assert_same(*run_c(tmp_path, pte, [[x, unused, changed]]), expected)


def test_channels_last_weights_inputs_and_outputs(tmp_path):
    last = torch.channels_last
    model = nn.Sequential(nn.Conv2d(3, 4, 2), nn.ReLU()).eval().to(memory_format=last)
    x = torch.randn(1, 3, 4, 5).to(memory_format=last)
    assert_same(*run_c(tmp_path, lower(model, x), [[x]]), [model(x)])


def test_layers_as_export_lowers_them(tmp_path):
    torch.manual_seed(0)
    layers = nn.ModuleList(
        [
            *(nn.Hardswish(), nn.Hardsigmoid(), nn.Softplus(), nn.Mish(), nn.PReLU(4)),
            *(nn.GLU(1), nn.SELU(), nn.LogSigmoid(), nn.Softsign(), nn.RMSNorm(6)),
            *(nn.InstanceNorm1d(4), nn.GroupNorm(2, 4), nn.BatchNorm1d(4)),
            *(nn.AdaptiveAvgPool1d(4), nn.MaxPool1d(2)),
            nn.Upsample(scale_factor=2),
            nn.Upsample(scale_factor=2, mode="linear"),
            nn.ConvTranspose1d(4, 2, 3, stride=2),
            nn.Conv1d(4, 2, 3, padding=1, padding_mode="reflect"),
            nn.Conv1d(4, 2, 3, padding=1, padding_mode="circular"),
            nn.TransformerEncoderLayer(6, 2, 8, batch_first=True),
        ]
    )

    def function(self, samples):
        x = samples.float() / 8192
        return (
            *(layer(x) for layer in self.layers),
            *(F.normalize(x), x.std(2), x.logsumexp(1), x.roll(2, 2), x.diff()),
            *(F.pad(x, (-1, 2)), x[0].tril(), F.one_hot(x.argmax(1), 4)),
        )

    model = Function(function, layers=layers)
    samples = torch.randint(-(2**15), 2**15, (1, 4, 6), dtype=torch.int16)
    assert_same(*run_c(tmp_path, lower(model, samples), [[samples]]), model(samples))


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_survive_the_sharing_of_memory(seed, tmp_path):
    """Views, overwritten arguments and copies into old tensors, in any order."""
    d, assembler = Draw(seed), Assembler(seed)
    call, live = assembler.call, [assembler.input(d.floats([4, 4])) for _ in range(3)]
    for _ in range(120):
        a, b, c = (live[-min(len(live), 1 + int(d.expovariate(0.3)))] for _ in range(3))
        kind = d.randrange(8)
        if kind == 0:
            made = call("clone.out", a)
        elif kind == 1:
            made = call("permute_copy.out", a, [1, 0])
        elif kind == 2:
            made = call("sub.out", a, call("select_copy.int_out", b, 0, d.randrange(4)))
        elif kind == 3:
            made = call("sin.out", call("addmm.out", a, b, c))
        elif kind == 4:
            made = call("_softmax.out", a, d.randrange(2), False)
        elif kind == 5:
            top, bottom = call("split_with_sizes_copy.out", a, [1, 3], 0)
            made = call("cat.out", [bottom, top], 0)
        elif kind == 6:
            made = call("tanh.out", call("add.out", a, b))
        else:
            made = call("copy_", a, call("add.out", b, d.floats([4, 4])))
            live = [each for each in live if each is not a]
        live.append(made)
    outputs = [live[-1], *d.sample(live, 5)]
    pte = assembler.pte(outputs)
    (actual,) = run_c(tmp_path, pte, [assembler.inputs], {0: 0})
    assert_same(actual, outputs, tolerance=1e-3)


def test_a_bad_index_or_divisor_fails_the_run_and_reads_nothing(tmp_path):
    assembler = Assembler(constants=0)
    table = assembler.constant(torch.randn(3, 2))
    good = [torch.tensor([0, 2]), torch.tensor([-3, 2]), torch.tensor([1, -1])]
    assembler.call("embedding.out", table, good[0])
    assembler.call("index.Tensor_out", table, [good[1]])
    assembler.call("floor_divide.out", good[0], good[2])
    bad = [(0, 3), (0, -1), (0, 2**32), (1, -4), (1, 3), (2, 0)]
    calls = [[*good[:n], torch.tensor([1, value]), *good[n + 1 :]] for n, value in bad]
    *failures, outputs = run_c(tmp_path, assembler.pte(), [*calls, good])
    assert failures == [None] * len(bad)
    assert_same(outputs, assembler.results.values())


def test_each_instruction_has_one_commented_line():
    pte = load_pte(step()[1])
    translation = translate(pte, "cell")
    assert set(translation.files) == {"cell" + suffix for suffix in SUFFIXES}
    text = translation.files["cell.c"]
    for index, call in enumerate(pte.methods[0].body.instructions):
        name = call.target.removeprefix("aten::").partition(".")[0]
        lines = translation.lines[index].split("\n")
        assert text.count(f"/* {index} {name}") == len(lines)
        assert all(f"/* {index} {name}" in line for line in lines)
        assert all(f"    {line}\n" in text for line in lines)
    assert translation.lines[0] == "/* 0 addmm: done by the recurrent cell's kernels */"
    assert re.search(r"op_product16\(t\w+, w\d+, w\d+, 1, x0, 2, x1, 5\); ", text)


def test_only_the_kernels_used_are_written():
    kernels = set(re.findall(r"\bop_\w+", sources(step()[1])["model_kernels.h"]))
    assert kernels == {"op_product16", "op_product4", "op_lstm_gates", "op_copy"}


def test_two_models_link_with_no_library_and_weights_in_flash(tmp_path):
    write(tmp_path, sources(step()[1], "first") | sources(looped()[1], "second"))
    target = "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -ffreestanding -nostdlib -O2"
    command = [tool("arm-none-eabi-gcc"), *STRICT, *target.split(), "-Wl,-e,first_run"]
    succeed([*command, "first.c", "second.c"], tmp_path)
    listed = succeed([tool("arm-none-eabi-nm"), "a.out"], tmp_path).decode()
    assert set(re.findall(r" [A-Z] ([a-z]\w+)", listed)) == {
        f"{model}_{function}"
        for model in ("first", "second")
        for function in ("init", "run", "reset")
    }
    assert set(re.findall(r" (\w) w\d+$", listed, re.MULTILINE)) == {"r"}


def test_the_sizes_of_weights_and_tensors_are_reported():
    pte = load_pte(step()[1])
    translation = translate(pte)
    assert translation.weight_bytes == 4 * (2 + 5) * 20 + 4 * 20
    assert 4 * 20 <= translation.arena_bytes < pte.methods[0].arenas[0] / 2


def arm_gcc(folder, flags):
    command = [tool("arm-none-eabi-gcc"), *STRICT, *flags.split(), "-c", "model.c"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("width", [1, 4, 12, 16, 21, 48])
def test_a_kernel_that_gcc_specialises_for_one_width_gives_no_warning(width, tmp_path):
    calls = Assembler(constants=0)
    y = calls.constant(torch.randn(1, width))
    for depth in (1, 3):
        weight = calls.constant(torch.randn(depth, width))
        y = calls.call("addmm.out", y, torch.randn(1, depth), weight)
    write(tmp_path, sources(calls.pte([y])))
    for level in ("-O2", "-O3"):
        assert not arm_gcc(tmp_path, f"-mcpu=cortex-m4 -mfloat-abi=hard {level}").stderr


@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m7", "cortex-m33"])
def test_a_build_that_leaves_the_fpu_idle_is_told_what_to_add(core, tmp_path):
    write(tmp_path, sources(step()[1]))
    refused = arm_gcc(tmp_path, f"-mcpu={core}")
    advice = re.search(r"error.*with (-.*?)\. If.*define (\w+)", refused.stderr)
    assert refused.returncode and advice
    for flags in (advice[1], f"-D{advice[2]}", "-mfloat-abi=softfp -mfpu=fpv4-sp-d16"):
        assert not arm_gcc(tmp_path, f"-mcpu={core} {flags}").stderr
    assert not arm_gcc(tmp_path, "-mcpu=cortex-m0plus").stderr
