"""
What it costs
=============

How much flash, RAM and time does an LSTM need on a Cortex-M4 under ExecuTorch,
PyTorch's runtime for small devices? This page works that out for a tiny LSTM with three
hidden units, exported in the usual way as in :doc:`/tutorials/follow/0_whole_script`.
Even that model is too large for a small chip, and it grows with the length of its
input.

The tutorials after this one change the model by hand, to show what
:doc:`optrail fit <6_run>` does for you and why.
"""

# %%
# The figures that ExecuTorch gives you
# -------------------------------------
# When you :term:`lower <lowering>` a model, ExecuTorch tells you two sizes. One is the
# size of the :term:`.pte` file, which goes into flash. The other is the size of the
# :term:`planned arena`, the RAM that holds the model's tensors while it runs. Here they
# are for an input of five :term:`time steps <time step>`.

import torch

import optrail
from optrail.guide import quiet, show

quiet()

from executorch import exir

model = optrail.example.trained_lstm()


def lower(steps):
    x = torch.zeros(1, steps, model.lstm.input_size)
    return exir.to_edge(torch.export.export(model, (x,))).to_executorch()


program = lower(5)
plan = program.executorch_program.execution_plan[0]
print(f"File: {len(program.buffer):,} bytes")
print(f"Planned arena: {sum(plan.non_const_buffer_sizes):,} bytes")

# %%
# The whole bill
# --------------
# Those two figures suggest that the model would easily fit a chip with 64 KB of flash
# and 8 KB of RAM. But they leave out ExecuTorch's own code, and most of the RAM that
# ExecuTorch needs. ``optrail.budget`` works out the rest from the file. On the command
# line, it is ``optrail budget``.

budget = optrail.budget(program.buffer, flash="64K", ram="8K")
show(budget)
# sphinx_gallery_start_ignore
assert budget.pte_bytes < 64 * 1024 < budget.total_flash_bytes["Os"]
assert budget.total_ram_bytes > 8 * 1024 and budget.fits is False
assert budget.planned_bytes == sum(plan.non_const_buffer_sizes) < 1024
assert budget.method_allocator_bytes > budget.total_ram_bytes / 2
assert budget.code_bytes["Os"] > 6 * budget.pte_bytes > 300 * budget.weight_bytes
assert 1.2 < budget.code_bytes["O2"] / budget.code_bytes["Os"] < 1.4
# sphinx_gallery_end_ignore

# %%
# The model fits neither limit, and its weights are not the reason. In the first table,
# "Program" is the ``.pte`` file without its weights. Each instruction in that file
# calls a whole operator, whereas the "Arm instructions" in the second table are
# those that the core executes in one call.
#
# **Most of the RAM goes to bookkeeping.** Firmware gives ExecuTorch three blocks of
# RAM, called :term:`pools`:
#
# - The planned arena holds the tensors' values.
# - The :term:`method allocator` is the largest pool here. When ExecuTorch loads the
#   file, it builds a C++ object in this pool for every tensor, number and list, and a
#   list of arguments for every instruction.
# - *Temporary memory* is working space that ExecuTorch uses briefly, for example while
#   it looks up the :term:`kernel` for an instruction.
#
# Beside the pools, ExecuTorch needs RAM for the stack, for static data, and for the
# *kernel registry*, which is the table of all the kernels in the firmware.
#
# **Most of the flash goes to code.** That code is the runtime and the kernels, and each
# kernel is compiled for every dtype, although this model uses only float32. The
# compiler flag ``-O2`` makes the code faster than ``-Os`` does, and about 30% larger.
# The budget's verdict assumes ``-O2`` if that build fits the flash, and ``-Os``
# otherwise.
#
# The figures that are marked *exact* are computed from the file. The others are
# :ref:`estimates, based on runs on an emulator <estimate-method>`.
#
# How long it takes
# -----------------
# If you give the chip's clock frequency, the budget also estimates the time of one
# call. It counts the processor's :term:`cycles` and the flash's :term:`wait states`.
# Here the chip has 256 KB of flash, so that the ``-O2`` build fits, and the time is
# compared with two deadlines.

for deadline in ("10ms", "1ms"):
    timed = optrail.budget(program.buffer, flash="256K", mhz=80, deadline=deadline)
    print(f"{timed.timing.seconds * 1000:.1f} ms {timed.timing.verdict} {deadline}")
# sphinx_gallery_start_ignore
assert timed.optimization == "O2" and 0.001 < timed.timing.seconds < 0.01
# sphinx_gallery_end_ignore

# %%
# Every step adds the same again
# ------------------------------
# So far the input has had only five time steps. Lowering :term:`unrolls <unrolling>`
# the LSTM: each time step gets its own instructions and tensors in the file. Flash and
# RAM therefore grow with the input's length.
#
# How long an input would fit a chip with 256 KB of flash and 64 KB of RAM? Lowering a
# long sequence is slow, so the code lowers three short ones and extends a straight line
# through their sizes.

import matplotlib.pyplot as plt
import numpy as np

steps = [3, 5, 9]
budgets = [optrail.budget(lower(n).buffer) for n in steps]
flash = np.array([b.total_flash_bytes["Os"] for b in budgets]) / 1024
ram = np.array([b.total_ram_bytes for b in budgets]) / 1024

fig, ax = plt.subplots(figsize=(5.2, 3.6), layout="constrained")
for name, used, limit, mark in [("Flash", flash, 256, "s"), ("RAM", ram, 64, "o")]:
    slope, start = np.polyfit(steps, used, 1)
    most = int((limit - start) / slope)
    print(f"{name}: {slope:.1f} KB per step, so {limit} KB holds {most} steps")
    (points,) = ax.plot(steps, used, mark, label=name)
    ax.plot([0, 80], [start, start + 80 * slope], "--", color=points.get_color())
ax.set(title="Size at -Os, extrapolated", xlabel="Time steps", ylabel="KB")
ax.legend()
show(fig)
# sphinx_gallery_start_ignore
from executorch.version import __version__

assert (64 - ram[0]) / np.ptp(ram) < (256 - flash[0]) / np.ptp(flash)
for used in (flash, ram):
    assert np.allclose(np.polyval(np.polyfit(steps, used, 1), steps), used, rtol=0.01)
if __version__.startswith(budget.estimated_for):  # Other releases write other files.
    figures = [(b.pool_bytes, b.instructions["Os"]) for b in budgets]
    at_100 = np.polyval(np.polyfit(steps, figures, 1), 100)
    assert (abs(at_100 / (229_717, 2_526_073) - 1) < (0.01, 0.05)).all()
# sphinx_gallery_end_ignore

# %%
# The RAM runs out before the flash. A longer run confirms that the growth is linear:
# with 100 time steps, ExecuTorch 1.4.1 at ``-Os`` needed 229,717 bytes of pools and
# 2,526,073 Arm instructions on an :ref:`emulated Cortex-M4 <emulator-method>`. Lines
# through the three short inputs predict the pools within 1%, and the instructions
# within 5%.
#
# Smaller weights would not help, because the weights are not what grows. The cure is to
# stop unrolling, and to :doc:`export one time step <2_step>`.
