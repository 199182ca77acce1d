"""
A loop with scan
================

An LSTM that is exported in the usual way gives a :term:`.pte` file that
:doc:`grows with the length of the input <1_cost>`. One cure is to export
:doc:`a single time step <2_step>`, but that does not work for a model that needs a
whole window at once, such as a bidirectional LSTM. This page shows the other cure for
ExecuTorch: put the loop over time inside the file, with PyTorch's ``scan`` operator.
"""

# sphinx_gallery_thumbnail_flow = ["any length", "scan: one step", "one small .pte"]

# %%
# A loop that survives export
# ---------------------------
# A Python loop does not survive export. It is :term:`unrolled <unrolling>`, so the
# graph gets a copy of the loop's body for each iteration. ``scan`` avoids that, because
# it is a single :term:`operator` that stands for the whole loop.
#
# You give ``scan`` a function, the *body*, together with an initial :term:`state` and a
# sequence. It runs the body on each :term:`time step`, passes the state from each
# iteration to the next, and stacks the outputs. ``scan`` is still a prototype in a
# private module of PyTorch, so its import may change.
#
# Here the body is one step of the guide's small LSTM, made by ``optrail.as_step``. The
# code exports the loop for 100 time steps, and prints the instructions in the file.

import optrail
from optrail.guide import Table, must_fail, quiet, show

quiet()

import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from torch import nn
from torch._higher_order_ops.scan import scan

torch.manual_seed(0)
model = optrail.example.trained_lstm()
inputs = model.lstm.input_size


class Loop(nn.Module):
    def __init__(self, lstm):
        super().__init__()
        self.step = optrail.as_step(lstm)

    def body(self, state, x_t):
        y, *state = self.step(x_t, *state)
        # y is also the hidden state, and a body may not return one tensor twice.
        return tuple(state), y.clone()

    def forward(self, x):  # time, batch, features
        _, outputs = scan(self.body, self.step.initial_state(), x)
        return outputs


exported = torch.export.export(Loop(model.lstm), (torch.randn(100, 1, inputs),))
plan = to_edge(exported).to_executorch().executorch_program.execution_plan[0]

calls = [instruction.instr_args for instruction in plan.chains[0].instructions]
for index, call in enumerate(calls):
    if hasattr(call, "op_index"):
        print(f"{index:2}  {plan.operators[call.op_index].name}")
    else:
        start = call.destination_instruction
        print(f"{index:2}  if false, jump to {start}")
# sphinx_gallery_start_ignore
names = [plan.operators[c.op_index].name for c in calls if hasattr(c, "op_index")]
assert names.count("aten::addmm") == 2 and names[start] == "aten::select_copy"
assert names[-4:-1] == [f"executorch_prim::{n}" for n in ("et_copy_index", "add", "eq")]
# sphinx_gallery_end_ignore

# %%
# This short list is the whole program for all 100 time steps. The loop starts at
# ``select_copy``, which picks one time step from the input. The LSTM's arithmetic
# follows, and ``et_copy_index`` stores the output. Then ``executorch_prim::add``
# increases the loop's counter, ``eq`` compares the counter with the length, and the
# jump goes back unless the two are equal.
#
# The loop needs no special kernels. ``sym_size`` and the ``executorch_prim`` operators
# are built into the runtime, and all the others have :term:`portable kernels`.
#
# Convert a whole model
# ---------------------
# You do not have to write the loop yourself. ``optrail.as_scan`` returns a copy of a
# model in which every ``nn.LSTM``, ``nn.GRU`` and ``nn.RNN`` is such a loop. The table
# compares the sizes. The :term:`pools` are the blocks of RAM that the firmware gives to
# ExecuTorch, and the :term:`planned arena` is the pool that holds the tensors.


def lower(module, x, dynamic_shapes=None, config=None):
    program = torch.export.export(module, (x,), dynamic_shapes=dynamic_shapes)
    return to_edge(program).to_executorch(config).buffer


def compare(files):
    budgets = [optrail.budget(pte) for pte in files.values()]
    rows = [
        [name, b.pte_bytes, b.planned_bytes, b.pool_bytes]
        for name, b in zip(files, budgets, strict=True)
    ]
    show(Table(["Form", "File", "Arena", "Pools"], rows, title="Bytes on a Cortex-M4"))
    return budgets


looped, five = optrail.as_scan(model), torch.zeros(1, 5, inputs)
files = {
    "Unrolled, 5 steps": lower(model, five),
    "Scan, 5 steps": lower(looped, five),
    "Scan, 200 steps": lower(looped, torch.zeros(1, 200, inputs)),
}
unrolled, short, long = compare(files)
# sphinx_gallery_start_ignore
assert long.pte_bytes < 1.05 * short.pte_bytes
assert long.method_allocator_bytes == short.method_allocator_bytes
assert long.pool_bytes < unrolled.pool_bytes
assert 35 < long.instructions["O2"] / short.instructions["O2"] < 41
# sphinx_gallery_end_ignore

# %%
# With ``scan``, the file for 200 time steps is about as large as the file for 5. The
# loop needs less RAM for 200 time steps than the unrolled model needs for 5. The
# planned arena is the only pool that still grows, because it holds the whole input and
# output sequences. The running time also still grows, since the body runs once for each
# time step.
#
# One file for any length
# -----------------------
# With a loop, one file can also take inputs of different lengths. ``torch.export.Dim``
# declares that an axis may vary in size. ``max`` is the largest size allowed, and
# ExecuTorch makes the arena large enough for that size. Export refuses such an axis for
# the original LSTM, because unrolling needs a fixed length, but it accepts the axis for
# the loop.

from executorch.runtime import Runtime

any_length = ({1: torch.export.Dim("time", max=200)},)  # Axis 1 of the input.
with must_fail("specialized it to be a constant"):
    lower(model, five, any_length)

program = Runtime.get().load_program(lower(looped, five, any_length))
forward = program.load_method("forward")

errors = {}
for steps in (1, 37, 200):
    x = torch.randn(1, steps, inputs)
    errors[steps] = (forward.execute([x])[0] - model(x)).abs().max()
    print(f"Length {steps:3}: largest error {errors[steps]:.0e}")

with must_fail("0x10"):
    forward.execute([torch.randn(1, 201, inputs)])
# sphinx_gallery_start_ignore
assert max(errors.values()) < 1e-5
# sphinx_gallery_end_ignore

# %%
# The ``UserError`` comes from exporting the original LSTM. With the loop, the same file
# runs 1, 37 and 200 time steps. An input of 201 time steps is longer than ``max``, so
# the runtime returns error 0x10, ``NotSupported``. Only the length can vary: the batch
# size stays as it was in the example.
#
# Keep the weights out of the arena
# ---------------------------------
# A loop can waste RAM. ExecuTorch's memory planner reserves space in the arena for
# every input of the loop's body. The weights count as inputs, so they get space too,
# although the kernels read them straight from flash.
#
# ``optrail.ScanPlanningPass`` is the same planner without that waste. The difference is
# easier to see with more weights, so this example uses an LSTM with 64 hidden units.


class Classifier(nn.Module):
    def __init__(self, inputs=16, units=64, ways=1):
        super().__init__()
        self.lstm = nn.LSTM(inputs, units, batch_first=True, bidirectional=ways == 2)
        self.head = nn.Linear(ways * units, 4)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


one_way, both = Classifier().eval(), Classifier(ways=2).eval()
window = torch.randn(1, 50, one_way.lstm.input_size)
config = ExecutorchBackendConfig(memory_planning_pass=optrail.ScanPlanningPass())
files = {
    "Default plan": lower(optrail.as_scan(one_way), window),
    "With the pass": lower(optrail.as_scan(one_way), window, config=config),
    "Bidirectional": lower(optrail.as_scan(both), window, config=config),
}
stock, lean, two = compare(files)
# sphinx_gallery_start_ignore
for name, original in {"With the pass": one_way, "Bidirectional": both}.items():
    program = Runtime.get().load_program(files[name])
    (y,) = program.load_method("forward").execute([window])
    assert (y - original(window)).abs().max() < 1e-5
assert 0.95 < (stock.planned_bytes - lean.planned_bytes) / lean.weight_bytes < 1.05
assert 1.5 < two.planned_bytes / lean.planned_bytes < 2.5
# sphinx_gallery_end_ignore

# %%
# With the pass, the arena shrinks by the size of the weights.
#
# The last row is a bidirectional LSTM, which becomes two loops, one for each direction.
# Its arena is about twice as large, because it holds the output of each direction and
# also the two outputs joined together.
#
# Which form to choose
# --------------------
# This page and :doc:`the one before <2_step>` have shown four ways to export a
# recurrent layer for ExecuTorch.
#
# .. list-table::
#    :header-rows: 1
#
#    * - Form
#      - Choose it when
#      - Its drawbacks
#    * - ``as_step``
#      - The time steps arrive one by one, and you want the least RAM.
#      - Your firmware must keep the state. The layer cannot be bidirectional.
#    * - ``as_stateful``
#      - The time steps arrive one by one, and your firmware should pass only the
#        input.
#      - It needs a little more RAM. Each loaded model serves only one signal.
#    * - ``as_scan``
#      - The model needs a whole window, takes inputs of varying length, or is
#        bidirectional.
#      - The arena grows with the longest input. ``scan`` is a prototype.
#    * - Unrolled
#      - The window has a fixed length of a few time steps.
#      - RAM and flash grow with every time step.
#
# If you use :doc:`optrail fit </fit>`, you need not convert the model. ``fit`` makes
# loops like these by itself, or a single step if you give ``--stream``.
#
# None of these forms makes the weights smaller. The next tutorial does that, by
# :doc:`storing them as int8 <4_int8>`.
