"""
int8 on the Cortex-M4
=====================

In a large LSTM that is exported as :doc:`a single time step <2_step>`, most of the
``.pte`` file is weights, at four bytes each. :term:`Quantization <quantization>` stores
each weight in one byte. This page quantizes an LSTM for ExecuTorch, so that it runs on
the integer :term:`kernels <kernel>` of Arm's CMSIS-NN library, and shows the traps on
the way. The code needs Arm's ``tosa-tools`` package, which is in the guide's
requirements.

If you do not need ExecuTorch, there is an easier way. ``optrail fit --weights int8``
writes plain C, and needs neither a rewritten model nor calibration data. See
:ref:`how to choose a weight format <weight-format>`.
"""

# sphinx_gallery_requires = ["tosa_serializer"]

# %%
# The recipe
# ----------
# An int8 has only 256 values, so each tensor needs a *scale* that maps those values
# onto the tensor's real range. ExecuTorch's recipe finds the scales before the model is
# deployed, in four steps:
#
# 1. ``prepare_pt2e`` attaches *observers* to the graph. Each observer records the range
#    of one tensor.
# 2. You run typical inputs through the graph. This step is called *calibration*.
# 3. ``convert_pt2e`` turns the recorded ranges into fixed scales.
# 4. ``CortexMPassManager`` replaces the quantized :term:`operators <operator>` with
#    ``cortex_m`` operators, which have integer kernels.
#
# Below, ``quantize`` does the first three steps, and ``for_cpu`` does the fourth.

import copy

import optrail
from optrail.guide import Table, quiet, show

quiet()

import torch
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
from executorch.backends.cortex_m.target_config import CortexM, CortexMTargetConfig
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, to_edge
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

# Keep linear from being decomposed, since the backend replaces it as a whole. Its
# replacements are not Core ATen.
edge_config = EdgeCompileConfig(
    preserve_ops=[torch.ops.aten.linear.default], _check_ir_validity=False
)


def quantize(module, calls):
    # The quantizer's passes cannot handle the node that checks input shapes.
    graph = torch.export.export(module, calls[0]).module(check_guards=False)
    observed = prepare_pt2e(graph, CortexMQuantizer())
    for args in calls:
        observed(*args)
    return torch.export.export(convert_pt2e(observed), calls[0])


def for_cpu(quantized, cpu=CortexM.M4):
    edge = to_edge(quantized, compile_config=edge_config).exported_program()
    target = CortexMTargetConfig(cpu=cpu)
    return CortexMPassManager(edge, target_config=target).transform()


def to_pte(program):
    # to_executorch changes its program, and this one is run again below.
    manager = EdgeProgramManager(copy.deepcopy(program), compile_config=edge_config)
    return manager.to_executorch().buffer


# %%
# A step of an LSTM takes the :term:`state` as an input, so calibration needs typical
# states as well as typical readings. ``record`` gets them by running the float model
# for 200 :term:`time steps <time step>`, and saving the arguments of each call.
#
# The LSTM here has 16 inputs, 64 hidden units and random weights. Training would not
# change the sizes on this page, but the errors say little about a trained model's
# accuracy.


def record(lstm):
    step = optrail.as_step(lstm)
    calls, state = [], step.initial_state()
    for x_t in torch.randn(200, 1, lstm.input_size):
        calls.append((x_t, *state))
        _, *state = step(x_t, *state)
    return calls


def float_pte(lstm, calls):
    exported = torch.export.export(optrail.as_step(lstm), calls[0])
    return to_edge(exported).to_executorch().buffer


torch.manual_seed(0)
lstm = nn.LSTM(16, 64).eval().requires_grad_(False)
calls = record(lstm)
files = {"Large, float": float_pte(lstm, calls)}

# %%
# ``nn.LSTM`` silently stays float
# --------------------------------
# The first trap is to apply the recipe to PyTorch's own ``nn.LSTM``. The code prints
# the size of the resulting file, and its operators.

stock_calls = [(x[None], (h[None], c[None])) for x, h, c in calls]
stock_pte = to_pte(for_cpu(quantize(lstm, stock_calls)))
print(f"{len(files['Large, float']):,} bytes in float, {len(stock_pte):,} quantized")
print(*optrail.read_pte(stock_pte).operators, sep="\n")
# sphinx_gallery_start_ignore
names = optrail.read_pte(stock_pte).operators
assert all("quantize_per_tensor" in n for n in names if n.startswith("cortex_m"))
assert "aten::linear.out" in set(names) - set(optrail.kernel_list("portable"))
assert len(stock_pte) > len(files["Large, float"])
# sphinx_gallery_end_ignore

# %%
# No error was raised, but nothing was gained. The file is larger than the float cell's,
# and its only ``cortex_m`` operators convert tensors to int8 and back. The reason is
# that the quantizer runs before :term:`decomposition` breaks the LSTM into simple
# operators. The quantizer sees the LSTM as one ``lstm`` operator, has no rule for that
# operator, and leaves it in float.
#
# Worse, the file now needs a float ``linear``, which the :term:`portable kernels` do
# not have. So always read the list of operators after you quantize.
#
# A cell that becomes int8
# ------------------------
# The cure is to write one time step with operators that the quantizer has rules for:
# ``linear``, ``add``, ``mul``, ``sigmoid`` and ``tanh``. The cell from
# ``optrail.as_step`` will not do, because it uses ``addmm``, which has no rule. This
# cell uses ``nn.Linear`` instead.


class LinearCell(nn.Module):
    def __init__(self, lstm):
        super().__init__()
        self.size = lstm.hidden_size
        self.from_x = nn.Linear(lstm.input_size, 4 * self.size)
        self.from_h = nn.Linear(self.size, 4 * self.size)
        self.from_x.weight, self.from_x.bias = lstm.weight_ih_l0, lstm.bias_ih_l0
        self.from_h.weight, self.from_h.bias = lstm.weight_hh_l0, lstm.bias_hh_l0

    def forward(self, x, h, c):
        gates, n = self.from_x(x) + self.from_h(h), self.size
        i, f, g, o = (gates[:, k * n : (k + 1) * n] for k in range(4))
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


cell = LinearCell(lstm).eval()
quantized = quantize(cell, calls)
int8 = for_cpu(quantized)
files["Large, int8"] = to_pte(int8)
operators = optrail.read_pte(files["Large, int8"]).operators
print(*operators, sep="\n")
# sphinx_gallery_start_ignore
assert [n for n in operators if "aten" in n] == ["aten::slice_copy.Tensor_out"]
assert optrail.stage(int8).counts["cortex_m::quantized_activation.default"] == 5
stepped = optrail.stage(for_cpu(quantize(optrail.as_step(lstm), calls[:1])))
assert stepped.counts["aten::addmm.default"] == 2
# sphinx_gallery_end_ignore

# %%
# All the arithmetic is now done by ``cortex_m`` operators. ``sigmoid`` and ``tanh``
# have become ``quantized_activation``, which looks its results up in a table. The file
# converts its inputs to int8 and its outputs back to float, so your firmware still
# passes floats.
#
# When it saves flash
# -------------------
# Quantization does not make every model smaller. The table compares this large LSTM
# with the guide's tiny one, which has three hidden units. The :term:`pools` are the RAM
# that the firmware must give to ExecuTorch. *Weights* counts all the constants in the
# file, so in int8 it includes the look-up tables.

tiny = optrail.example.trained_lstm().lstm
tiny_calls = record(tiny)
files["Tiny, float"] = float_pte(tiny, tiny_calls)
files["Tiny, int8"] = to_pte(for_cpu(quantize(LinearCell(tiny).eval(), tiny_calls)))

budgets = {name: optrail.budget(pte) for name, pte in files.items()}
rows = [[n, b.pte_bytes, b.weight_bytes, b.pool_bytes] for n, b in budgets.items()]
show(Table(["Model", "File", "Weights", "Pools"], rows, title="Bytes on a Cortex-M4"))
# sphinx_gallery_start_ignore
assert rows[0][2] > 0.9 * rows[0][1] and 1 / 4 < rows[1][1] / rows[0][1] < 0.4
assert rows[3][1] > 2 * rows[2][1]
assert rows[1][3] > rows[0][3] and rows[3][3] > rows[2][3]
# sphinx_gallery_end_ignore

# %%
# The large file shrinks to about a third of its size. It does not reach a quarter,
# because the biases stay at 32 bits, and because the look-up tables and the longer
# instructions take room. The tiny model has too few weights to make up for those
# additions, so **its file more than doubles**.
#
# Both models need more RAM in int8, because integer kernels take more arguments, and
# ExecuTorch keeps a record of every argument in its pools.
#
# The error over a long sequence
# ------------------------------
# The int8 cell rounds its state in every time step, so its errors might pile up. You
# can check that on a PC, because each ``cortex_m`` operator has a *reference
# implementation* in Python. The code runs 500 time steps, and plots the difference from
# the float LSTM.
#
# The code also tries a tempting shortcut: calibrating with a state of zeros, in place
# of the recorded states.

import matplotlib.pyplot as plt

signal = torch.randn(500, 1, lstm.input_size)
step = optrail.as_step(lstm)


def errors(program):
    module, (h, c), outputs = program.module(), step.initial_state(), []
    for x_t in signal:
        h, c = module(x_t, h, c)
        outputs.append(h)
    return (torch.stack(outputs) - lstm(signal)[0]).abs().amax(dim=(1, 2))


zero_calls = [(x, *step.initial_state()) for x, _, _ in calls]
good, poor = errors(int8), errors(for_cpu(quantize(cell, zero_calls)))

fig, ax = plt.subplots(figsize=(5.2, 3.6), layout="constrained")
ax.plot(poor, ":", color="chocolate", label="zero state")
ax.plot(good, color="navy", label="real states")
ax.set(title="int8 error, by calibration", xlabel="Time step", ylabel="Largest error")
fig.legend(loc="outside lower center", ncols=2)
show(fig)
# sphinx_gallery_start_ignore
assert good[250:].mean() < 1.2 * good[:250].mean() and poor.mean() > 5 * good.mean()
# sphinx_gallery_end_ignore

# %%
# With recorded states, the error does not grow, because the LSTM's forget :term:`gate`
# lets old errors fade. A trained model with a longer memory may still drift, so measure
# yours.
#
# The shortcut is the second trap. The observers saw only zeros in the state, so they
# chose a range that clips every real state. The error is over five times as large.
#
# Name the CPU
# ------------
# The third trap is the default target of ``CortexMPassManager``, which is the
# Cortex-M55, not the M4. The two processors get different arguments for the same
# operator, ``quantized_linear``:

rows = []
for cpu, program in {"M4": int8, "M55": for_cpu(quantized, CortexM.M55)}.items():
    linear = next(n for n in program.graph.nodes if "quantized_linear" in str(n.target))
    rows.append([cpu, *("none" if a is None else "given" for a in linear.args[2:4])])
show(
    Table(["Target", "bias", "kernel_sum"], rows, title="quantized_linear's arguments")
)
# sphinx_gallery_start_ignore
assert CortexMPassManager(None).target_config.cpu == CortexM.M55
assert rows == [["M4", "given", "none"], ["M55", "none", "given"]]
# sphinx_gallery_end_ignore

# %%
# For an M55, the pass merges each layer's bias into another argument, ``kernel_sum``,
# and passes no bias. According to the backend's source code, the kernel on an M4
# ignores ``kernel_sum`` and reads only the bias. So a file that was made with the
# default target would lose its biases on an M4. Always pass ``target_config``, as
# ``for_cpu`` does above.
#
# What a PC cannot check
# ----------------------
# The checks above ran the graph in Python, not the ``.pte`` file. ExecuTorch's runtime
# for a PC has no ``cortex_m`` kernels:

from executorch.runtime import Runtime

on_pc = set(Runtime.get().operator_registry.operator_names)
on_m4 = {*optrail.kernel_list("cortex_m"), *optrail.kernel_list("portable")}
for place, kernels in {"A PC": on_pc, "An M4": on_m4}.items():
    print(f"{place} has {len(kernels & set(operators))} of {len(operators)} kernels")
# sphinx_gallery_start_ignore
assert set(operators) <= on_m4 and not any("cortex_m" in name for name in on_pc)
# sphinx_gallery_end_ignore

# %%
# A PC therefore cannot load this file, and this guide has not run it. Check these three
# things on your board:
#
# - Compare the results of the CMSIS-NN kernels with PyTorch's, on a recorded sequence.
# - See whether a kernel asks for temporary memory. The sizes of the pools on this page
#   do not include any such request.
# - Measure the kernels' speed and flash, for which this guide has no figures.
#
# The next tutorial shows
# :doc:`the C++ code that runs a .pte file on a board <5_firmware>`.
