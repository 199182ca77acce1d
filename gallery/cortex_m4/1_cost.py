"""
What it costs
=============

You will work out the flash, RAM and time that the exported LSTM needs on a Cortex-M4,
see which part dominates each, and find the sequence length at which it stops fitting.
"""

# %%
# The figures that ExecuTorch gives you
# -------------------------------------
# :term:`Lower <lowering>` the model, and you have two figures: the size of the
# ``.pte``, and the :term:`planned arena`, the RAM for the tensors that kernels write.

import torch

import optrail
from optrail.guide import quiet, show

quiet()

from executorch import exir

model = optrail.example.trained_lstm()


def lower(steps):
    exported = torch.export.export(model, (torch.zeros(1, steps, 1),))
    return exir.to_edge(exported).to_executorch()


program = lower(5)
plan = program.executorch_program.execution_plan[0]
print(f"File: {len(program.buffer):,} bytes")
print(f"Planned arena: {sum(plan.non_const_buffer_sizes):,} bytes")

# %%
# That looks as if it would fit a part with 64 KB of flash and 8 KB of RAM.
#
# The whole bill
# --------------
# ``optrail.budget`` reads the file and works out the rest. On the command line, that is
# ``optrail budget model.pte --flash 64K --ram 8K``.

budget = optrail.budget(program.buffer, flash="64K", ram="8K")
show(budget)
# sphinx_gallery_start_ignore
assert budget.pte_bytes < 64 * 1024 and budget.planned_bytes < 1024
assert budget.total_flash_bytes["Os"] > 2 * 64 * 1024
assert budget.total_ram_bytes > 8 * 1024 and budget.fits is False
assert budget.planned_bytes == sum(plan.non_const_buffer_sizes)
assert budget.planned_bytes < 0.1 * budget.pool_bytes
assert budget.method_allocator_bytes > budget.total_ram_bytes / 2
assert budget.code_bytes["Os"] > 6 * budget.pte_bytes
assert budget.program_bytes > 50 * budget.weight_bytes
assert 1.2 < budget.code_bytes["O2"] / budget.code_bytes["Os"] < 1.4
# sphinx_gallery_end_ignore

# %%
# It fits neither, and in both cases the cause is something that the two figures
# leave out.
#
# **RAM goes to bookkeeping.** The arena is one of three :term:`pools` that your
# firmware hands to the runtime. The largest is the :term:`method allocator`. When the
# runtime loads a model, it builds a C++ object for every tensor, number and list in the
# file, and an argument list for every instruction. They stay for as long as the model
# is loaded. The *temporary memory* is scratch space for looking up kernels, and the
# *kernel registry* is the table in which they are looked up.
#
# **Flash goes to code.** The weights are a sliver of the file, and the file is a small
# part of the firmware. The rest is the runtime and the kernels, each compiled for every
# dtype that it accepts. The compiler's ``-Os`` makes that code small, and ``-O2`` makes
# it faster and about 30% larger. The verdict is for ``-O2`` if that fits the flash, and
# otherwise for ``-Os``.
#
# The figures marked *exact* are computed from the file. The others are estimates from
# an emulator: see :ref:`how both are checked <budget-method>`.
#
# How long it takes
# -----------------
# Give the clock and a deadline, and the budget judges time too. It estimates the
# processor's instructions, and an M4 takes one to two cycles for each. Here is a larger
# part, at 80 MHz, with three deadlines.

for deadline in ("5ms", "2ms", "1ms"):
    timed = optrail.budget(program.buffer, flash="256K", mhz=80, deadline=deadline)
    print(f"{deadline}: {timed.timing.verdict}")

fastest, slowest = timed.timing.fastest_seconds, timed.timing.slowest_seconds
print(f"One call takes {fastest * 1000:.1f} to {slowest * 1000:.1f} ms")
# sphinx_gallery_start_ignore
assert timed.optimization == "O2" and 0.001 < fastest < 0.002 < slowest < 0.005
# sphinx_gallery_end_ignore

# %%
# A deadline inside the range is *marginal*: only the board can settle it.
#
# Every step adds the same again
# ------------------------------
# :term:`Unrolling <unrolling>` gives each time step its own instructions and tensors.

budgets = {3: optrail.budget(lower(3).buffer), 9: optrail.budget(lower(9).buffer)}
# sphinx_gallery_start_ignore
from optrail.guide import Table

FIGURES = {
    "RAM": lambda b: b.total_ram_bytes,
    "Flash": lambda b: b.total_flash_bytes["Os"],
    "Instructions": lambda b: b.instructions["Os"],
}
budgets = {3: budgets[3], 5: budget, 9: budgets[9]}


def extrapolate(figure, steps):
    """Continue the line through the shortest and the longest lowered length."""
    low, high = figure(budgets[3]), figure(budgets[9])
    return low + (high - low) * (steps - 3) / (9 - 3)


rows = [
    (str(n), *(figure(b) for figure in FIGURES.values())) for n, b in budgets.items()
]
growth = (extrapolate(f, 1) - extrapolate(f, 0) for f in FIGURES.values())
rows.append(("Each", *(int(round(amount, -1)) for amount in growth)))
show(Table(("Steps", *FIGURES), rows, title="Bytes and instructions, at -Os"))
for figure in FIGURES.values():
    assert abs(extrapolate(figure, 5) / figure(budget) - 1) < 0.01
# sphinx_gallery_end_ignore

# %%
# The growth is a straight line, so we can extend it without lowering long sequences,
# which is slow.

# sphinx_gallery_start_ignore
import matplotlib.pyplot as plt

plot, axes = plt.subplots(figsize=(5.2, 3.9), layout="constrained")
longest = {}
for label, part, marker, dashes in (("Flash", 256, "s", "--"), ("RAM", 64, "o", "-.")):
    figure = FIGURES[label]
    lowered = [figure(b) / 1024 for b in budgets.values()]
    (points,) = axes.plot(list(budgets), lowered, marker, label=f"{label}, lowered")
    beyond, colour = (
        [extrapolate(figure, n) / 1024 for n in (9, 80)],
        points.get_color(),
    )
    axes.plot((9, 80), beyond, dashes, color=colour, label=f"{label}, extrapolated")
    most = max(n for n in range(1, 200) if extrapolate(figure, n) <= part * 1024)
    longest[label] = most
    axes.axhline(part, color="gray", linewidth=0.8)
    note = f"{part} KB is full after {most} steps"
    axes.text(79, part - 6, note, ha="right", va="top")
axes.set(xlabel="Time steps", ylabel="KB", xlim=(0, 80), ylim=(0, 430))
axes.set_title("RAM and flash grow with sequence length")
axes.legend(loc="upper left")
show(plot)

assert 24 <= longest["RAM"] < longest["Flash"] <= 60

from executorch.version import __version__

if __version__.startswith(budget.estimated_for):  # Other releases write other files.
    assert abs(extrapolate(lambda b: b.pool_bytes, 100) / 229_717 - 1) < 0.01
    assert abs(extrapolate(FIGURES["Instructions"], 100) / 2_526_073 - 1) < 0.05
# sphinx_gallery_end_ignore

# %%
# A model with three hidden units outgrows 64 KB of RAM within a few dozen steps, and
# 256 KB of flash soon after. That leaves nothing for your application.
#
# Is the extrapolation sound? At 100 steps, the model took 229,717 bytes of pools and
# 2,526,073 instructions on an :ref:`emulated Cortex-M4 <emulator-method>`, under
# ExecuTorch 1.4.1. For that release, the lines come within 1% and 5% of those.
#
# Smaller weights would not help, since weights are not the cost. The cure for the
# growth is to stop unrolling, and :doc:`the next tutorial <2_step>` does that. The cure
# for the code comes in :doc:`6_run`.
