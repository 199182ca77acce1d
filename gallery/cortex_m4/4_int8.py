"""
int8 on the Cortex-M4
=====================

Once a large LSTM runs :doc:`one step at a time <2_step>`, most of its file is weights,
at four bytes each. *Quantization* stores each number as an 8-bit integer, *int8*, with
a scale to turn it back into a real value. ExecuTorch's Cortex-M backend then swaps in
integer kernels, most of them from Arm's CMSIS-NN library. That helps only where weights
dominate: for the guide's own small model, int8 makes the file larger.

You will learn how to:

- quantize a model and lower it for the Cortex-M4;
- notice that ``nn.LSTM`` stays in floating point, although nothing fails;
- write a cell that does become int8, and measure its size and error;
- tell when int8 saves flash, and when it costs more than it saves;
- shrink only the weights, with ``optrail fit --weights int8``.

The backend needs Arm's ``tosa-tools`` package, which is in the guide's requirements.
"""

# sphinx_gallery_requires = ["tosa_serializer"]

# %%
# The recipe
# ----------
# Quantizing takes three calls. ``prepare_pt2e`` attaches *observers*, which record
# the range of each tensor. You run typical inputs past them, which is called
# *calibration*. ``convert_pt2e`` then fixes a scale for each range.
#
# Lowering has one step more than before: ``CortexMPassManager`` replaces the
# quantized operators with the backend's own, whose names start with ``cortex_m``.

import copy

import optrail
from optrail.guide import quiet

quiet()

import torch
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
from executorch.backends.cortex_m.target_config import CortexM, CortexMTargetConfig
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, to_edge
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

# The backend looks for linear whole, and its operators are not Core ATen.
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
# The model is an LSTM with 16 inputs and 64 hidden units. Its weights and inputs are
# random, so the sizes on this page are typical of that shape, but the errors are
# only an example.
#
# A step's inputs include its state, so calibration needs typical states as well as
# typical samples. Run the float model over a sequence and keep every call.


def record(lstm):
    step = optrail.as_step(lstm)
    calls, state = [], step.initial_state()
    for x_t in torch.randn(200, 1, lstm.input_size):
        calls.append((x_t, *state))
        _, *state = step(x_t, *state)
    return calls


torch.manual_seed(0)
lstm = nn.LSTM(16, 64).eval().requires_grad_(False)
step, calls = optrail.as_step(lstm), record(lstm)

float_pte = to_edge(torch.export.export(step, calls[0])).to_executorch().buffer
weights = optrail.budget(float_pte).weight_bytes
print(f"The float step: {len(float_pte):,} bytes, of which {weights:,} are weights")
# sphinx_gallery_start_ignore
assert weights > 0.9 * len(float_pte)
# sphinx_gallery_end_ignore

# %%
# ``nn.LSTM`` silently stays float
# --------------------------------
# Apply the recipe to one step of the stock layer, and count the operators.

stock_calls = [(x[None], (h[None], c[None])) for x, h, c in calls]
stock = for_cpu(quantize(lstm, stock_calls))
stock_pte = to_pte(stock)
print(f"File: {len(stock_pte):,} bytes")
# sphinx_gallery_start_ignore
from optrail.guide import Table, show


def show_operators(program, title):
    counts = optrail.stage(program).counts
    rows = sorted(
        [name.rsplit(".", 1)[0], counts[name]] for name in counts if "::" in name
    )
    show(Table(["Operator", "Calls"], rows, title=title))
    return dict(rows)


counts = show_operators(stock, "nn.LSTM after quantization")
assert counts["aten::linear"] == 2
assert {name for name in counts if name.startswith("cortex_m")} == {
    "cortex_m::quantize_per_tensor",
    "cortex_m::dequantize_per_tensor",
}
assert len(stock_pte) > len(float_pte)
assert "aten::linear.out" in optrail.read_pte(stock_pte).operators
assert "aten::linear.out" not in optrail.kernel_list("portable")
# sphinx_gallery_end_ignore

# %%
# Nothing failed, yet the file has grown. The only ``cortex_m`` operators convert to
# int8 and back, and all the arithmetic is still ``aten``, in float. The quantizer
# runs before the LSTM is decomposed, so it saw one ``lstm`` operator, for which it
# has no rule. Worse, the file now calls a float ``linear``, which is not among the
# :term:`portable kernels`. Always read the operators after quantizing.
#
# A cell that becomes int8
# ------------------------
# The quantizer has rules for ``linear``, ``add``, ``mul``, ``sigmoid`` and ``tanh``,
# so write the step with those. The module from ``as_step`` will not do: it is tuned
# for float and uses ``addmm``, which would stay float too.


class LinearCell(nn.Module):
    def __init__(self, lstm):
        super().__init__()
        self.size = lstm.hidden_size
        self.from_x = nn.Linear(lstm.input_size, 4 * self.size)
        self.from_h = nn.Linear(self.size, 4 * self.size)
        self.from_x.load_state_dict(
            {"weight": lstm.weight_ih_l0, "bias": lstm.bias_ih_l0}
        )
        self.from_h.load_state_dict(
            {"weight": lstm.weight_hh_l0, "bias": lstm.bias_hh_l0}
        )

    def forward(self, x, h, c):
        gates, n = self.from_x(x) + self.from_h(h), self.size
        i, f, g, o = (gates[:, k * n : (k + 1) * n] for k in range(4))
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


cell = LinearCell(lstm).eval()
quantized = quantize(cell, calls)
int8 = for_cpu(quantized)
# sphinx_gallery_start_ignore
counts = show_operators(int8, "The cell after quantization")

assert [name for name in counts if name.startswith("aten")] == ["aten::slice_copy"]
assert counts["cortex_m::quantize_per_tensor"] == 3
assert counts["cortex_m::dequantize_per_tensor"] == 2
assert counts["cortex_m::quantized_activation"] == 5
assert optrail.stage(for_cpu(quantize(step, calls))).counts["aten::addmm.default"] == 2
# sphinx_gallery_end_ignore

# %%
# All the arithmetic is now ``cortex_m``. Each ``sigmoid`` and ``tanh`` has become a
# ``quantized_activation``, a look-up in a table. ``slice_copy`` only moves bytes. The
# three inputs are quantized on the way in and the two outputs dequantized on the way
# out, so the firmware still passes floats.
#
# When it saves flash
# -------------------
# Do the same for the guide's own LSTM, with its three hidden units, and compare.

int8_pte = to_pte(int8)

tiny = optrail.example.trained_lstm().lstm
tiny_calls = record(tiny)
tiny_step = torch.export.export(optrail.as_step(tiny), tiny_calls[0])
tiny_float_pte = to_edge(tiny_step).to_executorch().buffer
tiny_int8_pte = to_pte(for_cpu(quantize(LinearCell(tiny).eval(), tiny_calls)))
# sphinx_gallery_start_ignore
files = {
    "64 units, float": float_pte,
    "64 units, int8": int8_pte,
    "3 units, float": tiny_float_pte,
    "3 units, int8": tiny_int8_pte,
}
budgets = [optrail.budget(pte) for pte in files.values()]
rows = [
    [name, b.pte_bytes, b.weight_bytes, b.pool_bytes]
    for name, b in zip(files, budgets, strict=True)
]
show(Table(["Step", "File", "Weights", "Pools"], rows, title="Bytes on an M4"))

assert 1 / 4 < len(int8_pte) / len(float_pte) < 0.4
assert len(tiny_int8_pte) > 2 * len(tiny_float_pte)
assert budgets[1].pool_bytes > budgets[0].pool_bytes
assert budgets[3].pool_bytes > budgets[2].pool_bytes
# sphinx_gallery_end_ignore

# %%
# The large file shrinks to about a third. It is not a quarter, because the biases stay
# at 32 bits, and the look-up tables and longer instructions take room. That room is the
# same for any size of layer, so **the small file more than doubles**.
#
# The :term:`pools` grow for both: the integer kernels take many more arguments, and
# each has a place in the :term:`method allocator`. So int8 saves no RAM for a step, and
# it saves flash only when the weights are large. These are the files alone. The code of
# the integer kernels is flash too, and has not been measured.
#
# The error over a long sequence
# ------------------------------
# The state is rounded at every step and fed back, so errors might pile up. Each
# ``cortex_m`` operator has a Python *reference implementation*, which lets a PC run
# the lowered graph. Stream 500 new samples through it. For comparison, do the same
# after a tempting shortcut: calibrating with the state always zero.

samples = torch.randn(500, 1, 16)
expected = lstm(samples)[0]


def errors(program):
    module, outputs = program.module(), []
    h, c = step.initial_state()
    for x_t in samples:
        h, c = module(x_t, h, c)
        outputs.append(h)
    return (torch.stack(outputs) - expected).abs().amax(dim=(1, 2))


zero_calls = [(x, *step.initial_state()) for x, _, _ in calls]
good, poor = errors(int8), errors(for_cpu(quantize(cell, zero_calls)))
# sphinx_gallery_start_ignore
import matplotlib.pyplot as plt

print(f"Largest output of the float model: {expected.abs().max():.3f}")
rows = [
    [
        name,
        f"{error[:250].mean():.3f}",
        f"{error[250:].mean():.3f}",
        f"{error.max():.3f}",
    ]
    for name, error in {"Real states": good, "Zero state": poor}.items()
]
headers = ["Calibration", "1st half", "2nd half", "Worst"]
show(Table(headers, rows, title="A step's largest error: mean by half, and worst"))

fig, ax = plt.subplots(figsize=(5.2, 3.6), layout="constrained")
ax.plot(poor, ":", color="#c2571a", linewidth=1.3, label="zero state")
ax.plot(good, color="#12355b", linewidth=1.3, label="real states")
ax.set(title="int8 error by step, for two calibrations", xlabel="Step")
ax.set(ylabel="Largest error", ylim=(0, None))
fig.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="large")
show(fig)

assert good[250:].mean() < 1.2 * good[:250].mean()
assert poor.mean() > 5 * good.mean()
assert good.max() > 3 * good.mean()
# sphinx_gallery_end_ignore

# %%
# With real states the error does not grow: the second half is like the first, because
# the forget gate lets old errors fade. The worst step is several times the mean,
# though, and a trained model that remembers for longer may drift more, so measure
# yours on its real task. With a zero state the error is over five times as large.
# The observers saw no range in the incoming state, so every real one is clipped.
#
# Name the CPU
# ------------
# Left to itself, ``CortexMPassManager`` targets the Cortex-M55. Compare the arguments
# that it gives to ``quantized_linear`` for the two processors.

m55 = for_cpu(quantized, CortexM.M55)
# sphinx_gallery_start_ignore
rows = []
for name, program in {"M4": int8, "M55": m55}.items():
    linear = next(n for n in program.graph.nodes if "quantized_linear" in str(n.target))
    rows.append([name, *("none" if a is None else "given" for a in linear.args[2:4])])
show(Table(["Target", "bias", "kernel_sum"], rows, title="Arguments of the call"))

assert CortexMPassManager(None).target_config.cpu == CortexM.M55
assert rows == [["M4", "given", "none"], ["M55", "none", "given"]]
# sphinx_gallery_end_ignore

# %%
# For the M55 the bias is folded into a precomputed ``kernel_sum``. According to the
# backend's source, CMSIS-NN on an M4 ignores that sum and reads the bias. So a file
# lowered with the default would lose its biases on an M4. Always pass
# ``target_config``.
#
# What a PC cannot check
# ----------------------
# The earlier pages ran each ``.pte`` in the real runtime. Here is which kernels of
# this file the Python runtime has, and which are in a kernel list for the device.

# sphinx_gallery_start_ignore
from executorch.runtime import Runtime

on_pc = Runtime.get().operator_registry.operator_names
for_m4 = [optrail.kernel_list("cortex_m"), optrail.kernel_list("portable")]
rows = [
    [
        name.rsplit(".", 1)[0],
        "yes" if name in on_pc else "no",
        "yes" if any(name in kernels for kernels in for_m4) else "no",
    ]
    for name in optrail.read_pte(int8_pte).operators
]
show(Table(["Kernel", "PC", "M4"], rows, title="Where each kernel exists"))

assert all(m4 == "yes" for _, _, m4 in rows)
assert all((pc == "no") == name.startswith("cortex_m") for name, pc, _ in rows)
# sphinx_gallery_end_ignore

# %%
# Every kernel exists for the device, but the PC has no ``cortex_m`` kernel, so it
# cannot load this file. That leaves three things to check on a board or an emulator:
#
# - **The results.** The errors above come from the reference implementations, not
#   from CMSIS-NN. Run one recorded sequence on the device and compare.
# - **The memory.** The pools above are computed from the file. They leave out any
#   temporary memory that a kernel asks for while it runs.
# - **The speed**, and the flash that the integer kernels take.
#
# Shrink only the weights
# -----------------------
# If flash is all that you lack, there is a shorter way. ``optrail fit --weights int8``
# writes the float ``.pte`` as :doc:`plain C <6_run>` whose weights are int8, with a
# scale for each output channel. The arithmetic and the state stay float. So it needs no
# special cell and no calibration, and an emulator measures the whole firmware.

for weights in ("float32", "int8"):
    fit = optrail.fit(float_pte, runtime="c", weights=weights, compiler="zig")
    print(
        f"{weights:>7}: {fit.flash_bytes:,} bytes of flash, "
        f"{fit.instructions:,} instructions, error {fit.max_abs_error:.0e}"
    )
    # sphinx_gallery_start_ignore
    if weights == "float32":
        whole = fit
    # sphinx_gallery_end_ignore
# sphinx_gallery_start_ignore
assert fit.flash_bytes < whole.flash_bytes / 3 and fit.flash_bytes < len(int8_pte)
assert fit.instructions > whole.instructions
assert whole.max_abs_error < 1e-5 < fit.max_abs_error < 0.05
# sphinx_gallery_end_ignore

# %%
# The firmware, code included, is under a third of its float size, and smaller than the
# int8 file above by itself. It is slower than float, since each weight is converted as
# it is used. The error is that of single calls on random inputs, so check a long
# sequence of your own too.
#
# Next, :doc:`5_firmware` turns a ``.pte`` into sources that you can build.
