"""
What it costs
=============

You will work out the flash and RAM that the exported LSTM needs on a Cortex-M4, see
which part dominates, and find the sequence length at which it stops fitting.
"""

# %%
# The figure that ExecuTorch gives you
# ------------------------------------
# We :term:`lower <lowering>` the model to a ``.pte`` at a few short lengths. Ahead of
# time, ExecuTorch reports one RAM figure: the :term:`planned arena`, which holds the
# tensors that kernels write.

import torch

import optrail
from optrail.guide import Table, quiet, show

quiet()

from executorch import exir

model = optrail.example.trained_lstm()


def lower(steps):
    exported = torch.export.export(model, (torch.zeros(1, steps, 1),))
    return exir.to_edge(exported).to_executorch()


programs = {steps: lower(steps) for steps in (3, 5, 9)}
plan = programs[5].executorch_program.execution_plan[0]
print("Planned arena at 5 steps:", sum(plan.non_const_buffer_sizes), "bytes")

# %%
# That looks as if it would fit anywhere. But it is one of three :term:`pools` of memory
# that your firmware must hand to the runtime.
#
# The whole bill
# --------------
# ``optrail.budget`` reads the file and works out the rest. On the command line, that is
# ``optrail budget model.pte --ram 64K --flash 256K``.

budget = optrail.budget(programs[5].buffer, ram="64K", flash="256K")
show(budget)

share = budget.planned_bytes / budget.pool_bytes
print(f"The three pools take {budget.pool_bytes:,} bytes; the arena is {share:.0%}.")
assert budget.planned_bytes == sum(plan.non_const_buffer_sizes) and share < 0.05
assert budget.program_bytes > 50 * budget.weight_bytes

# %%
# The :term:`method allocator` dominates. When the runtime loads a model, it builds a
# C++ object for every tensor, number and list in the file, and an argument list for
# every instruction. That bookkeeping stays in RAM for as long as the model is loaded.
# The *temporary memory* is scratch space for looking up kernels, and the *kernel
# registry* is the table in which they are looked up.
#
# Flash is as lopsided. The weights are a sliver of the file, and the rest describes the
# program.
#
# These figures are exact, not estimates: see :ref:`how they are checked
# <budget-method>`.
#
# Every step adds the same again
# ------------------------------
# :term:`Unrolling <unrolling>` gives each time step its own instructions and tensors.

budgets = {steps: optrail.budget(program.buffer) for steps, program in programs.items()}
rows = [
    (n, b.pte_bytes, b.planned_bytes, b.method_allocator_bytes, b.ram_bytes)
    for n, b in budgets.items()
]
show(Table(("Steps", "File", "Arena", "Method allocator", "All RAM"), rows))


def extrapolate(figure, steps):
    """Continue the line through the shortest and the longest lowered length."""
    low, high = getattr(budgets[3], figure), getattr(budgets[9], figure)
    return low + (high - low) * (steps - 3) / (9 - 3)


for label, figure in (("RAM", "ram_bytes"), ("flash", "pte_bytes")):
    growth = extrapolate(figure, 1) - extrapolate(figure, 0)
    print(f"Each step takes about {round(growth, -1):,.0f} bytes of {label}.")
    assert abs(extrapolate(figure, 5) / getattr(budgets[5], figure) - 1) < 0.01

# %%
# The growth is a straight line, so we can extend it without lowering long sequences,
# which is slow. The horizontal lines are parts with 64, 128 and 256 KB.

import matplotlib.pyplot as plt

figure, axes = plt.subplots(figsize=(5.2, 3.9), layout="constrained")
series = (("Flash (.pte)", "pte_bytes", "s", "--"), ("RAM", "ram_bytes", "o", "-."))
for label, name, marker, dashes in series:
    lowered = [getattr(b, name) / 1024 for b in budgets.values()]
    (points,) = axes.plot(list(budgets), lowered, marker, label=f"{label}, lowered")
    beyond = [extrapolate(name, steps) / 1024 for steps in (9, 120)]
    axes.plot(
        (9, 120),
        beyond,
        dashes,
        color=points.get_color(),
        label=f"{label}, extrapolated",
    )
for part in (64, 128, 256):
    axes.axhline(part, color="gray", linewidth=0.8)
    axes.text(119, part - 4, f"{part} KB part", ha="right", va="top")
axes.set(xlabel="Time steps", ylabel="KB", xlim=(0, 120), ylim=(0, 390))
axes.set_title("RAM and flash grow with sequence length")
axes.legend(loc="upper left")
show(figure)

longest = {
    part: max(n for n in range(1, 200) if extrapolate("ram_bytes", n) <= part * 1024)
    for part in (64, 128, 256)
}
rows = [(f"{part} KB", steps) for part, steps in longest.items()]
show(Table(("RAM", "Most steps (extrapolated)"), rows))
assert longest[64] < 30

# %%
# A model with three hidden units outgrows 64 KB of RAM before 30 steps, and that leaves
# nothing for your application.
#
# Is the extrapolation sound? At 100 steps, the model took 229,717 bytes of pools on an
# :ref:`emulated Cortex-M4 <emulator-method>`.

predicted = extrapolate("pool_bytes", 100)
print(f"Extrapolated to 100 steps: {predicted:,.0f} bytes of pools")
assert abs(predicted / 229_717 - 1) < 0.01

# %%
# The two agree to 1%. Smaller weights would not help, since weights are not the cost.
# The cure is to stop unrolling, and :doc:`the next tutorial <2_step>` does that.
