"""
A loop with scan
================

In :doc:`2_step` the firmware ran the loop over time. That does not suit a model that
takes a whole window of samples, or one that reads it in both directions. For those,
put the loop inside the ``.pte``.

You will learn how to:

- write a loop that export keeps, with ``scan``;
- convert a whole model with ``optrail.as_scan``;
- make one file take any length up to a bound;
- keep the loop's weights out of RAM;
- choose between the unrolled, step, stateful and scan forms.
"""

# sphinx_gallery_thumbnail_flow = ["any length", "scan: one step", "one small .pte"]

# %%
# A loop that survives export
# ---------------------------
# Export follows a Python ``for`` loop and records every turn. ``scan`` is an
# operator that stands for the whole loop. It takes a function, the *body*, and calls
# it on each sample with the state that the last call returned. It gives back the
# final state and all the outputs, stacked.
#
# ``scan`` is a prototype in PyTorch, so it comes from a private module and may move.

import optrail
from optrail.guide import must_fail, quiet

quiet()

import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from torch import nn
from torch._higher_order_ops.scan import scan

torch.manual_seed(0)
model = optrail.example.trained_lstm()


class Loop(nn.Module):
    def __init__(self, lstm):
        super().__init__()
        self.step = optrail.as_step(lstm)

    def body(self, state, x_t):
        y, *state = self.step(x_t, *state)
        # y is also the hidden state, and a body may not return one tensor twice.
        return tuple(state), y.clone()

    def forward(self, samples):  # time, batch, features
        _, outputs = scan(self.body, self.step.initial_state(), samples)
        return outputs


exported = torch.export.export(Loop(model.lstm), (torch.randn(100, 1, 1),))
lowered = to_edge(exported).to_executorch()
# sphinx_gallery_start_ignore
from optrail.guide import Dump, Table, show

plan = lowered.executorch_program.execution_plan[0]
lines = []
for instruction in plan.chains[0].instructions:
    call = instruction.instr_args
    if hasattr(call, "op_index"):
        lines.append(plan.operators[call.op_index].name)
    else:
        lines.append(f"if false, jump to {call.destination_instruction}")
        start = call.destination_instruction
listing = "\n".join(f"{index:2}  {line}" for index, line in enumerate(lines))
show(Dump(listing, title="Every instruction for 100 time steps", language="text"))

assert lines.count("aten::addmm") == 2
assert lines[start] == "aten::select_copy"
assert lines[-5:-2] == [f"executorch_prim::{n}" for n in ("et_copy_index", "add", "eq")]
# sphinx_gallery_end_ignore

# %%
# The two ``addmm`` calls of one step appear once, not 100 times. The loop starts at
# ``select_copy``, which picks a sample. At its end ``et_copy_index`` stores the
# output, ``add`` counts the turn, ``eq`` asks whether it was the last, and the jump
# goes back if not. The ``executorch_prim`` operators and ``sym_size`` are part of the
# runtime; the rest are :term:`portable kernels`.
#
# Convert a whole model
# ---------------------
# ``optrail.as_scan`` copies a model and puts such a loop in place of every
# ``nn.LSTM``, ``nn.GRU`` and ``nn.RNN``. The model's own ``forward`` needs no change.

looped = optrail.as_scan(model)


def lower(module, x, dynamic_shapes=None, config=None):
    program = torch.export.export(module, (x,), dynamic_shapes=dynamic_shapes)
    return to_edge(program).to_executorch(config).buffer


short = lower(looped, torch.zeros(1, 5, 1))
long = lower(looped, torch.zeros(1, 200, 1))


# sphinx_gallery_start_ignore
def report(title, files):
    budgets = [optrail.budget(pte) for pte in files.values()]
    rows = [
        [name, b.pte_bytes, b.planned_bytes, b.pool_bytes]
        for name, b in zip(files, budgets, strict=True)
    ]
    show(Table(["Form", "File", "Arena", "Pools"], rows, title=title))
    return budgets


files = {"Unrolled, 5": lower(model, torch.zeros(1, 5, 1)), "Scan, 5": short}
title = "Bytes on an M4, at 5 and 200 steps"
unrolled, short, long = report(title, files | {"Scan, 200": long})
assert long.pte_bytes < 1.05 * short.pte_bytes
assert long.method_allocator_bytes == short.method_allocator_bytes
assert long.pool_bytes < unrolled.pool_bytes
assert 35 < long.instructions["O2"] / short.instructions["O2"] < 41
# sphinx_gallery_end_ignore

# %%
# The file does not grow with the length, and neither does the
# :term:`method allocator`. Only the :term:`planned arena` does, since it holds the
# input and output sequences. Two hundred steps in a loop need smaller :term:`pools`
# than five unrolled. The time still grows: every turn does a whole step.
#
# One file for any length
# -----------------------
# A size that may differ from call to call is *dynamic*. You declare one with ``Dim``
# and give its upper bound, for which the arena is then planned. An unrolled
# ``nn.LSTM`` cannot have a dynamic length, since the length is the number of copies
# of the step:

time = torch.export.Dim("time", max=200)
with must_fail("specialized it to be a constant"):
    lower(model, torch.zeros(1, 5, 1), dynamic_shapes=({1: time},))

# %%
# The same request succeeds for the loop. ``{1: time}`` names axis 1 of the input.

from executorch.runtime import Runtime

dynamic = lower(looped, torch.zeros(1, 5, 1), dynamic_shapes=({1: time},))
program = Runtime.get().load_program(dynamic)
forward = program.load_method("forward")

for steps in (1, 37, 200):
    x = torch.randn(1, steps, 1)
    (y,) = forward.execute([x])
    error = (y - model(x)).abs().max()
    print(f"{steps:3} steps: output {tuple(y.shape)}, largest error {error:.0e}")
    # sphinx_gallery_start_ignore
    assert y.shape == (1, steps, 3) and error < 1e-5
    # sphinx_gallery_end_ignore

with must_fail("0x10"):
    forward.execute([torch.randn(1, 201, 1)])

# %%
# The file was exported with five steps, and matches the original model at each
# length. One step past the bound, the runtime refuses the input with error 0x10,
# ``NotSupported``. Only the length may vary: the batch size stays as exported.
#
# Keep the weights out of the arena
# ---------------------------------
# The guide's model is too small to show the next problem. This one has 16 inputs and
# 64 hidden units, and classifies a window by its last output.


class Classifier(nn.Module):
    def __init__(self, bidirectional=False):
        super().__init__()
        self.lstm = nn.LSTM(16, 64, batch_first=True, bidirectional=bidirectional)
        self.head = nn.Linear(128 if bidirectional else 64, 4)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


classifier, window = Classifier().eval(), torch.randn(1, 50, 16)
config = ExecutorchBackendConfig(memory_planning_pass=optrail.ScanPlanningPass())

stock_pte = lower(optrail.as_scan(classifier), window)
lean_pte = lower(optrail.as_scan(classifier), window, config=config)
# sphinx_gallery_start_ignore
files = {"Default plan": stock_pte, "With the pass": lean_pte}
stock, lean = report("Bytes on an M4, at 50 steps", files)
print(f"Weights: {lean.weight_bytes:,} bytes")

program = Runtime.get().load_program(lean_pte)
(y,) = program.load_method("forward").execute([window])
assert (y - classifier(window)).abs().max() < 1e-5
assert 0.95 < (stock.planned_bytes - lean.planned_bytes) / lean.weight_bytes < 1.05
assert lean.pool_bytes < 32 * 1024 and stock.pool_bytes > 64 * 1024
# sphinx_gallery_end_ignore

# %%
# The *memory planner* is the part of ``to_executorch`` that lays out the arena. By
# default it reserves a place for every input of a loop's body, and the weights are
# such inputs. The place is never used, since the kernels read the weights from the
# ``.pte`` in flash. ``optrail.ScanPlanningPass`` is the same planner without that
# reservation. The arena shrinks by about the size of the weights, and pools that
# overflowed a 64 KB part now take less than half of it.
#
# Both directions
# ---------------
# A bidirectional layer becomes two loops, the second over the reversed sequence.

both = Classifier(bidirectional=True).eval()
both_pte = lower(optrail.as_scan(both), window, config=config)
# sphinx_gallery_start_ignore
files = {"One direction": lean_pte, "Both": both_pte}
_, two = report("Bytes on an M4, at 50 steps", files)

program = Runtime.get().load_program(both_pte)
(y,) = program.load_method("forward").execute([window])
assert (y - both(window)).abs().max() < 1e-5
assert 1.5 < two.planned_bytes / lean.planned_bytes < 2.5
# sphinx_gallery_end_ignore

# %%
# Both files match their models to 1e-5. The second arena is about twice as large: it
# holds the output of each direction and then the two joined.
#
# Which form to choose
# --------------------
#
# .. list-table::
#    :header-rows: 1
#
#    * - Form
#      - Choose it when
#      - Its price
#    * - ``as_step``
#      - Samples arrive one by one. Start here: it needs the least RAM.
#      - The firmware holds the state. One direction only.
#    * - ``as_stateful``
#      - The same, and the firmware should pass only samples.
#      - A little more RAM. One stream for each loaded model.
#    * - ``as_scan``
#      - The model takes a window, varies in length or is bidirectional.
#      - The arena grows with the bound. It rests on a prototype operator.
#    * - Unrolled
#      - The window is a few steps long and fixed.
#      - RAM and flash grow with every step.
#
# ``optrail fit`` applies these for you. Given a model, it makes loops of the recurrent
# layers and plans them with that pass; with ``--stream`` it makes a step.
#
# None of these forms shrinks the weights. If they fill the flash, go on to
# :doc:`4_int8`; otherwise to :doc:`5_firmware`.
