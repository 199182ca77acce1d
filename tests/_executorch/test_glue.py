"""The written firmware, built and run on this machine as a reader's program would."""

import functools
import re
import shlex
import subprocess

import numpy as np
import pytest
import torch
from executorch import exir
from executorch.exir.passes import MemoryPlanningPass
from firmware_forms import FORMS
from support import Function, lower, tool
from toolchain import CORTEX_M4, FLAGS, OnHost, compiled

import optrail

pytestmark = pytest.mark.slow


def built(pte, folder, name="model"):
    optrail.fit(pte, output=folder, runtime="executorch", name=name)
    return OnHost(folder, name)


@functools.cache
def firmware_of(form, runtime):
    return optrail.fit(FORMS[form]().pte, runtime=runtime)


@pytest.mark.parametrize("runtime", ["executorch", "c"])
@pytest.mark.parametrize("name", FORMS)
def test_a_form_follows_eager_over_many_samples_and_a_reset(name, runtime, tmp_path):
    form = FORMS[name]()
    firmware_of(name, runtime).write(tmp_path / "out")
    model = OnHost(tmp_path / "out")
    assert model.call("init") == 0
    for _ in range(2):
        # The same buffers go in and come out, which corrupts a naive loop.
        state = [tensor.numpy().copy() for tensor in form.state]
        outputs = model.outputs(form.samples, form.expected.shape[1:], *state)
        np.testing.assert_allclose(outputs, form.expected, atol=1e-5)
        model.call("reset")
    assert model.call("selftest") == 0


@pytest.mark.parametrize("name", FORMS)
def test_the_glue_builds_for_the_m4_without_a_heap_or_exceptions(name, tmp_path):
    pte = FORMS[name]().pte
    firmware_of(name, "executorch").write(tmp_path)
    linked = tmp_path / "glue.o"
    sources = [*tmp_path.glob("*.cpp"), "-r", "-nostdlib", "-o", linked]
    bare = ["-fno-exceptions", "-fno-rtti"]
    compiled("arm-none-eabi-g++", *CORTEX_M4, *FLAGS, *bare, *sources)
    table = subprocess.check_output(
        [tool("arm-none-eabi-nm"), "-SC", linked], text=True
    )
    needed = re.findall(r"^ +U (.*)", table, re.MULTILINE)
    assert any("load_method" in symbol for symbol in needed)
    banned = r"operator new|\b(m|c|re)alloc|\bfree\b|throw|atexit|guard"
    assert not [symbol for symbol in needed if re.search(banned, symbol)]
    assert pte in linked.read_bytes()
    assert re.search(r"^\w+0 \w+ R model_data$", table, re.MULTILINE)
    budget = optrail.budget(pte, method="forward")
    pools = {n: int(s, 16) for s, n in re.findall(r" (\w+) b .*::(\w+)_pool", table)}
    assert pools == {"method": budget.method_allocator_bytes, "temp": budget.temp_bytes}


def test_unplanned_ports_fixed_inputs_and_numbers_pass_through(tmp_path):
    def forward(x, times, index):
        top = (x * times).topk(2)
        return top.values, None, top.indices, index.sum().item()

    planning = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    config = exir.ExecutorchBackendConfig(memory_planning_pass=planning)
    x, index = torch.arange(600.0), torch.tensor([1, 2])
    program = torch.export.export(Function(forward), (x, 3, index))
    pte = exir.to_edge({'odd "name"\\': program}).to_executorch(config).buffer
    model = built(pte, tmp_path / "out", name="net")
    values, indices = np.zeros(2, np.float32), np.zeros(2, np.int64)
    total = np.zeros((), np.int64)
    ports = x.numpy(), index.numpy(), values, indices, total
    assert model.call("run", *ports) != 0, "it must ask for net_init first"
    assert model.call("init") == model.call("run", *ports) == 0
    assert (values.tolist(), indices.tolist(), total) == ([1797, 1794], [599, 598], 3)
    assert model.call("selftest") == 0


def test_half_floats_and_channels_last_cross_the_interface(tmp_path):
    image = torch.randn(1, 3, 2, 2).to(memory_format=torch.channels_last)
    model = Function(lambda x, y: (x + x, y.half() + 1, y.bfloat16(), y > 0, y.log()))
    folder = tmp_path / "out"
    assert built(lower(model, image, torch.ones(5)), folder).call("selftest") == 0
    assert "in the order [0, 2, 3, 1]" in (folder / "model.h").read_text()


def test_the_build_note_has_the_models_needs_and_is_no_recipe():
    pte = FORMS["scan"]().pte
    note = optrail.fit(pte, name="net", runtime="executorch").files["net_build.md"]
    options = shlex.split(re.search(r"```text\n(.*?)```", note, re.DOTALL)[1])
    assert set(optrail.build_flags(pte)) < set(options)
    # The arm-baremetal preset would link it, and overflow the registry.
    assert "-DEXECUTORCH_BUILD_KERNELS_QUANTIZED=OFF" in options
    assert "link `executorch`, `executorch_kernels`." in note
    assert "`net.cpp` and `net_data.cpp`" in note
    assert f"{optrail.budget(pte).method_allocator_bytes:,} of method" in note
    assert "EXECUTORCH_PAL_DEFAULT=minimal" in note and "-mfloat-abi=hard" in note
    assert "not a build recipe" in note and "cmake -B" not in note
