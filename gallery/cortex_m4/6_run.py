"""
Run it on a Cortex-M4
=====================

You will turn the trained LSTM into plain C that needs no runtime, read that C beside
the ``.pte``'s instructions, and run it on an emulated Cortex-M4 against PyTorch. Then
you will choose between this and ExecuTorch for your own part.

The compiler and the emulator are Python packages, and are in the guide's requirements.
"""

# %%
# Fit it to a small part
# ----------------------
# The model is the one from :doc:`the first tutorial </tutorials/follow/1_export>`, with
# its trained weights and no change to its code. The part has 64 KB of flash, 16 KB of
# RAM and an 80 MHz clock, and a sample arrives 16,000 times a second.
#
# ``stream=True`` asks for :doc:`one step a call <2_step>`, with the state kept inside.

import torch

import optrail
from optrail.guide import quiet, show

quiet()

model = optrail.example.trained_lstm()
torch.manual_seed(0)
example = (torch.randn(1, 5, 1),)

part = {"flash": "64K", "ram": "16K", "mhz": 80, "deadline": "16kHz"}
fit = optrail.fit(model, example, stream=True, compiler="zig", **part)
show(fit)
# sphinx_gallery_start_ignore
standard, plain = fit.runtimes["executorch"], fit.runtimes["c"]
assert fit.runtime == "c" and fit.fits and fit.timing.verdict == "meets"
assert standard.exceeds == ("flash", "time")
assert plain.flash_bytes < 2048 and plain.ram_bytes < 400
assert plain.instructions < standard.instructions / 10
assert "zig" in plain.build and not plain.estimated
# sphinx_gallery_end_ignore

# %%
# ``fit`` lowered the model to a ``.pte`` and weighed two ways to run it. ExecuTorch is
# too large and too slow for this part. Plain C takes under 2 KB of flash, under 400
# bytes of RAM, and under a tenth of the instructions. ``fit`` compiled that C and ran
# it to get those figures.
#
# Every instruction is a line of C
# --------------------------------
# How can there be no runtime? :doc:`A .pte </tutorials/follow/4_pte>` is a list of
# operator calls, on tensors whose shapes and places were all settled ahead of time.
# ExecuTorch reads that list on the device. It can be written out as C instead.

show(fit.listing)
# sphinx_gallery_start_ignore
import re

from optrail.guide import Dump, Table

operators = [str(row[1]) for row in fit.listing.rows]
assert len(operators) == optrail.read_pte(fit.pte).methods[0].instruction_count
assert ["addmm" in name for name in operators[:3]] == [True, True, False]
assert sum("::copy_" in name for name in operators) == 2
assert all("in place" in c for _, name, c in fit.listing.rows if "slice" in name)
counts = [sum(f"{n}." in name for name in operators) for n in ("mul", "add", "tanh")]
assert counts == [3, 1, 2] and not any("lstm" in name for name in operators)
# sphinx_gallery_end_ignore

# %%
# This is where the LSTM operator went. Two ``addmm`` calls compute all four gates at
# once. ``sigmoid`` and ``tanh`` squash them. Two ``mul`` calls and an ``add`` make the
# new cell state, and a ``tanh`` and a ``mul`` make the output. Two ``copy_`` calls keep
# the state for the next sample. Cutting the gates apart costs nothing: in C, a slice is
# a pointer.
#
# Each ``op_`` function is a short loop over floats. It checks no shapes and chooses
# among no dtypes, which is why it is so much smaller than a portable kernel. Here is
# all that the firmware holds:

# sphinx_gallery_start_ignore
for name, text in fit.files.items():
    if "/" not in name:
        show(Dump(text, name, "c", folded=True))
        assert not re.search(r"\b(malloc|executorch)\b", text)
# sphinx_gallery_end_ignore

# %%
# Run it
# ------
# ``fit.emulator()`` loads the compiled firmware into an emulated Cortex-M4, which
# executes its Arm instructions one by one. Each ``run`` is one call of ``model_run``.
# We send a signal through it a sample at a time, and give PyTorch the whole sequence.

signal = 3 * torch.sin(torch.linspace(0, 4, 200) ** 2).reshape(1, 200, 1)

m4 = fit.emulator()
on_m4 = torch.stack([torch.tensor(m4.run(x_t)).flatten() for x_t in signal[0]])
eager = model(signal)[0].detach()

print("Last output, M4:   ", on_m4[-1])
print("Last output, eager:", eager[-1])
print(f"Largest difference in 200 steps: {(on_m4 - eager).abs().max():.0e}")
# sphinx_gallery_start_ignore
import matplotlib.pyplot as plt

fig, ax = plt.subplots(figsize=(5.2, 3.6), layout="constrained")
broad = ax.plot(eager, color="#f0a04b", linewidth=4)
dashed = ax.plot(on_m4, "--", color="#12355b", linewidth=1.2)
ax.set(title="The LSTM's three outputs, on the M4", xlabel="Sample", ylabel="Output")
lines, labels = (broad[0], dashed[0]), ("eager", "emulated Cortex-M4")
fig.legend(lines, labels, loc="outside lower center", ncols=2, frameon=False)
show(fig)

assert (on_m4 - eager).abs().max() < 1e-5 and eager.std(0).min() > 0.01
m4.reset()
assert torch.equal(torch.tensor(m4.run(signal[0, 0])).flatten(), on_m4[0])
# sphinx_gallery_end_ignore

# %%
# The LSTM runs on a Cortex-M4, and agrees with PyTorch to rounding error. The model was
# exported with five steps, and this signal has 200.
#
# An emulator is not a board. It counts instructions, not cycles, and knows nothing of
# your flash's wait states. That is why the time above is a range.
#
# Put it on your board
# --------------------
# ``fit.write("firmware")`` saves the files. With no target, the command line does the
# same for this very model:
#
# .. code-block:: sh
#
#    optrail fit -o firmware --stream --runtime c
#
# Add ``model.c`` to your project, with the headers beside it. There is no library to
# build. Then call it:
#
# .. code-block:: c
#
#    #include "model.h"
#
#    bool read_sample(float *x);       /* Yours: false to stop. */
#    void use_output(const float *y);  /* Yours. */
#
#    int stream(void) {
#        float x[MODEL_X_SIZE], y[MODEL_Y_SIZE];
#
#        int error = model_init();
#        while (!error && read_sample(x)) {
#            error = model_run(x, y);
#            if (!error) use_output(y);
#        }
#        return error;
#    }
#
# ``model_reset`` starts a new sequence. The header is the same for both runtimes, so
# the guide's tests run this code with each of them. On the board, run
# ``selftest/model_selftest.c`` first.
#
# Which runtime to choose
# -----------------------
# The guide's model is tiny, so it shows little but overhead. Compare a step with 16
# inputs and 64 hidden units too.

from executorch import exir

torch.manual_seed(0)
step = optrail.as_step(torch.nn.LSTM(16, 64))
exported = torch.export.export(step, (torch.zeros(1, 16), *step.initial_state()))
large = optrail.fit(exir.to_edge(exported).to_executorch().buffer, compiler="zig")
# sphinx_gallery_start_ignore
rows = []
for units, each in ((3, fit), (64, large)):
    budget, c = optrail.budget(each.pte), each.runtimes["c"]
    flash, count = budget.total_flash_bytes["O2"], budget.instructions["O2"]
    rows.append([f"{units} units, ExecuTorch", flash, budget.total_ram_bytes, count])
    rows.append([f"{units} units, C", c.flash_bytes, c.ram_bytes, c.instructions])
title = "One step at -O2. ExecuTorch is estimated; C is measured on the emulator"
show(Table(["Firmware", "Flash", "RAM", "Instructions"], rows, title=title))

assert large.runtime == "executorch"
assert rows[3][1] < 1.05 * budget.weight_bytes and rows[2][1] - rows[3][1] > 90_000
assert rows[2][3] > 3 * rows[3][3]
# sphinx_gallery_end_ignore

# %%
# In plain C, the large step's flash is nearly all weights. ExecuTorch adds about 100 KB
# to either model, which matters less the larger the model and the part are.
#
# **ExecuTorch is the standard route.** It is maintained with PyTorch and runs far more
# models. ``fit`` chooses it unless it breaks a limit that you gave.
#
# .. list-table::
#    :header-rows: 1
#    :stub-columns: 1
#
#    * -
#      - ExecuTorch
#      - Plain C
#    * - Choose it when
#      - The part has the room and the time.
#      - ExecuTorch is too large or too slow.
#    * - Operators
#      - Every portable kernel, CMSIS-NN, delegates and your own.
#      - Those of common sensor and audio models. ``fit`` refuses others by name.
#    * - Input sizes
#      - May vary, up to a bound.
#      - Fixed.
#    * - A new model
#      - Is data: the same kernels can run another ``.pte``.
#      - Is code: compile it again.
#    * - The build
#      - C++17, and :doc:`ExecuTorch's sources <5_firmware>`.
#      - One C99 file.
#
# Now do this with :doc:`your own model <7_your_model>`.
