"""
One step at a time
==================

An exported LSTM :doc:`needs more RAM for every time step <1_cost>`. A
sensor delivers one sample at a time anyway, so export a single step and let the
firmware run the loop. The memory is then the same for a sequence of any length.

You will learn how to:

- write one LSTM step that is cheap on :term:`portable kernels`;
- get the same from a trained layer with ``optrail.as_step``;
- stream a signal through the ExecuTorch runtime, without corrupting its state;
- keep the state inside the ``.pte``, and reset it.
"""

# %%
# Export one step of the stock layer
# ----------------------------------
# All that an LSTM remembers of the past is its *state*: the hidden state ``h``,
# which is also its output, and the cell state ``c``. A *step* takes one sample and
# the state, and gives the next state. ``nn.LSTM`` does that if you pass it a state
# and a sequence of length one.

import optrail
from optrail.guide import must_fail, quiet

quiet()

import torch
from executorch.exir import to_edge
from torch import nn

torch.manual_seed(0)
example = optrail.example.trained_lstm()
lstm = example.lstm


def lower(module, *args):
    return to_edge(torch.export.export(module, args)).to_executorch().buffer


unrolled = lower(example, torch.zeros(1, 5, 1))
stock = lower(lstm, torch.zeros(1, 1, 1), (torch.zeros(1, 1, 3), torch.zeros(1, 1, 3)))
# sphinx_gallery_start_ignore
from optrail.guide import Table, show


def compare(files):
    rows = [
        [name, pools(pte), flash(pte), optrail.budget(pte).instructions["Os"]]
        for name, pte in files.items()
    ]
    headers = ["Form", "Pools", "Flash", "Instructions"]
    show(Table(headers, rows, title="From optrail.budget, at -Os"))


def pools(pte):
    return optrail.budget(pte).pool_bytes


def flash(pte):
    return optrail.budget(pte).total_flash_bytes["Os"]


compare({"Five steps": unrolled, "One step": stock})
assert pools(unrolled) / 5 < pools(stock) < pools(unrolled) / 2
assert "aten::permute_copy.out" in optrail.read_pte(stock).operators
# sphinx_gallery_end_ignore

# %%
# One step needs less than half the :term:`pools` of five, but more than a fifth.
# The layer still adds and removes axes for time and layers, and it transposes its
# weights into RAM on every call, with the ``permute_copy`` kernel.
#
# Write a lean cell
# -----------------
# A *cell* is the arithmetic of one step and nothing else. Two matrix products give
# four blocks of numbers, in PyTorch's order: the input gate ``i``, the forget gate
# ``f``, the candidate ``g`` and the output gate ``o``. A *gate* is a factor between
# 0 and 1 that decides how much of a value passes.
#
# Whatever depends on the weights alone can be done once, before export: transpose
# the two matrices, and add the two biases.


class LeanCell(nn.Module):
    def __init__(self, lstm):
        super().__init__()
        self.register_buffer("w_x", lstm.weight_ih_l0.detach().t().contiguous())
        self.register_buffer("w_h", lstm.weight_hh_l0.detach().t().contiguous())
        self.register_buffer("bias", (lstm.bias_ih_l0 + lstm.bias_hh_l0).detach())

    def forward(self, x, h, c):
        gates = torch.addmm(torch.addmm(self.bias, x, self.w_x), h, self.w_h)
        i, f, g, o = gates.chunk(4, dim=1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


cell, x_t = LeanCell(lstm), torch.ones(1, 1)
lean = lower(cell, x_t, torch.zeros(1, 3), torch.zeros(1, 3))
# sphinx_gallery_start_ignore
samples = torch.randn(100, 1, 1)  # time, batch, features
expected = lstm(samples.transpose(0, 1))[0].transpose(0, 1)
h, c = torch.zeros(1, 3), torch.zeros(1, 3)
for sample, y_t in zip(samples, expected, strict=True):
    h, c = cell(sample, h, c)
    assert (h - y_t).abs().max() < 1e-5

compare({"Stock layer": stock, "Lean cell": lean})
assert pools(lean) < pools(stock) / 2
# sphinx_gallery_end_ignore

# %%
# The cell follows the layer to within 1e-5 for 100 steps, in less than half the
# pools of the stock step.
#
# Let ``as_step`` write the cell
# ------------------------------
# ``optrail.as_step`` builds such a cell from any ``nn.LSTM``, ``nn.GRU`` or
# ``nn.RNN`` that runs in one direction, including stacked layers and projections.
# It copies the weights and leaves your layer as it is. The call is always
# ``y, *state = step(x_t, *state)``.

step = optrail.as_step(lstm)
stepped = lower(step, x_t, *step.initial_state())
print(*optrail.read_pte(stepped).operators, sep="\n")
# sphinx_gallery_start_ignore
compare({"Lean cell": lean, "as_step": stepped})
assert pools(stepped) < pools(lean)
assert 30_000 < flash(lean) - flash(stepped) < 45_000
assert 64 * 1024 < flash(stepped) < 96 * 1024
assert all(
    name in optrail.kernel_list("portable")
    for name in optrail.read_pte(stepped).operators
)
# sphinx_gallery_end_ignore

# %%
# Those are all the kernels that the firmware must link, and each is portable. The
# converter saves a little more RAM by computing three gates in one ``sigmoid``. It
# saves over 30 KB of flash by cutting them apart with ``slice_copy``, because the
# kernel behind ``chunk`` is compiled for every pair of dtypes. Even so, the firmware
# needs more than 64 KB.
#
# Take the example state from ``initial_state()``. If one tensor stands for both
# ``h`` and ``c``, export treats them as one input. With a cell of your own, nothing
# warns you:

zeros = torch.zeros(1, 3)
confused = torch.export.export(cell, (x_t, zeros, zeros)).module()

h, c = torch.full((1, 3), 0.5), torch.full((1, 3), -0.5)
error = (confused(x_t, h, c)[0] - cell(x_t, h, c)[0]).abs().max()
print(f"The exported cell is wrong by {error:.3f}")

with must_fail("One tensor was given for two inputs"):
    torch.export.export(step, (x_t, zeros, zeros))
# sphinx_gallery_start_ignore
assert error > 1e-3
# sphinx_gallery_end_ignore

# %%
# The first export succeeded and computes the wrong thing. The module from
# ``as_step`` refuses.
#
# Stream a signal
# ---------------
# The guide's model learned from random numbers, so its output shows nothing. Here is
# one with a job: recover a level that switches between -1 and 1 from noisy readings.
# It trains in the usual way, on whole sequences.


def readings(steps, batch):
    switches = (torch.rand(steps, batch, 1) < 0.03).cumsum(0)
    level = (switches + torch.randint(2, (batch, 1))) % 2 * 2.0 - 1
    return level + 0.6 * torch.randn_like(level), level


torch.manual_seed(1)
rnn, head = nn.LSTM(1, 8), nn.Linear(8, 1)
optimizer = torch.optim.Adam([*rnn.parameters(), *head.parameters()], lr=0.03)
# sphinx_gallery_start_ignore
threads = torch.get_num_threads()
torch.set_num_threads(1)  # More threads only slow down a model this small.
# sphinx_gallery_end_ignore
for _ in range(150):
    noisy, level = readings(steps=40, batch=32)
    optimizer.zero_grad()
    nn.functional.mse_loss(head(rnn(noisy)[0]), level).backward()
    optimizer.step()
# sphinx_gallery_start_ignore
torch.set_num_threads(threads)
# sphinx_gallery_end_ignore

# %%
# To deploy it, put the step and the output layer in one module and lower that. Then
# loop: pass a sample and the state, and keep a copy of the state that comes back.
# *Eager* means the original model, run directly by PyTorch.

from executorch.runtime import Runtime


class Filter(nn.Module):
    def __init__(self, rnn, head):
        super().__init__()
        self.step, self.head = optrail.as_step(rnn), head

    def forward(self, x, *state):
        y, *state = self.step(x, *state)
        return self.head(y), *state


noisy, level = readings(steps=300, batch=1)
model = Filter(rnn, head).eval()
state = model.step.initial_state()
filter_pte = lower(model, noisy[0], *state)

program = Runtime.get().load_program(filter_pte)
forward = program.load_method("forward")
outputs = []
for x_t in noisy:
    y, *returned = forward.execute([x_t, *state])
    state = [tensor.clone() for tensor in returned]  # Out of the runtime's memory.
    outputs.append(y.clone())

streamed = torch.stack(outputs)
eager = head(rnn(noisy)[0]).detach()
print(f"Largest difference from eager: {(streamed - eager).abs().max():.0e}")
# sphinx_gallery_start_ignore
import matplotlib.pyplot as plt

before, after = ((v - level).square().mean().sqrt() for v in (noisy, streamed))
print(f"Root-mean-square error: {before:.2f} in the readings, {after:.2f} filtered")
assert (streamed - eager).abs().max() < 1e-5
assert after < 0.6 * before

fig, ax = plt.subplots(figsize=(5.2, 3.6), layout="constrained")
ax.plot(noisy.flatten(), ".", color="0.65", markersize=3, label="readings")
ax.plot(eager.flatten(), color="#f0a04b", linewidth=4, label="eager")
ax.plot(streamed.flatten(), "--", color="#12355b", linewidth=1.2, label=".pte")
ax.set(title="The streamed .pte filters as eager does", xlabel="Sample", ylabel="Level")
fig.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="large")
show(fig)
# sphinx_gallery_end_ignore

# %%
# The dashed line of the ``.pte`` lies on the broad line of eager, over a signal far
# longer than any that the model trained on. The pools would be the same after a million
# samples.
#
# Why the copy matters
# --------------------
# Python's runtime hands back copies anyway, so there the ``clone`` changes nothing. In
# C++, ``get_output`` gives a pointer into the :term:`planned arena`, and ``set_input``
# copies into that same arena. The planner lets an output reuse the place of an input,
# as it has here. The last line is what the same runtime computes with no copy.

# sphinx_gallery_start_ignore
state = model.step.initial_state()
lowered = to_edge(torch.export.export(model, (noisy[0], *state))).to_executorch()
plan = lowered.executorch_program.execution_plan[0]
names = ["x in", "h in", "c in", "y out", "h out", "c out"]
places = {}
for name, index in zip(names, [*plan.inputs, *plan.outputs], strict=True):
    tensor = plan.values[index].val
    start = tensor.allocation_info.memory_offset_low
    places[name] = range(start, start + 4 * torch.Size(tensor.sizes).numel())

rows = []
for name in names[3:]:
    place = places[name]
    shared = [other for other in names[:3] if set(places[other]) & set(place)]
    rows.append([name, f"{place[0]} to {place[-1]}", ", ".join(shared) or "nothing"])
show(Table(["Output", "Bytes of the arena", "Shares them with"], rows))

outputs = []
for x_t in noisy:
    # The binding's own call, which can give views of the arena as C++ does.
    y, *state = forward._method.call([x_t, *state], clone_outputs=False)
    outputs.append(y.clone())
wrong = (torch.stack(outputs) - eager).abs().max()
print(f"Without the copy, the filter is wrong by up to {wrong:.2f}")
assert lowered.buffer == filter_pte and wrong > 0.1
assert "x in" in rows[1][2] + rows[2][2] or "h in" in rows[2][2]
# sphinx_gallery_end_ignore

# %%
# Setting one input overwrites a part of the state that is yet to be passed in. No call
# fails, and the output still looks like a filtered signal. Whether this happens depends
# on the plan, so a loop that works for one model can break with the next. Always copy
# the outputs out, as :doc:`the firmware that optrail writes <5_firmware>` does.
#
# Keep the state in the ``.pte``
# ------------------------------
# ``optrail.as_stateful`` holds the state in *buffers*, tensors that belong to a
# module but are not trained. The caller then passes only samples. It starts from
# zeros, or from a state that you give. Here that is the state after 20 readings of
# 1, so the filter starts out sure that the level is high.

_, high = rnn(torch.ones(20, 1, 1))
stateful = optrail.as_stateful(rnn, high)
model = nn.Sequential(stateful, head).eval()
stateful_pte = stateful.to_executorch(model, (noisy[0],)).buffer

program = Runtime.get().load_program(stateful_pte)
forward, reset = program.load_method("forward"), program.load_method("reset")

low = -torch.ones(5, 1, 1)
first, again = ([forward.execute([x_t])[0].item() for x_t in low] for _ in range(2))
reset.execute([])
after_reset = [forward.execute([x_t])[0].item() for x_t in low]
# sphinx_gallery_start_ignore
reference = head(rnn(low, high)[0]).flatten().tolist()

columns = zip(reference, first, again, after_reset, strict=True)
rows = [[f"{value:+.3f}" for value in row] for row in columns]
show(Table(["Eager", "First", "Again", "Reset"], rows, title="Five readings of -1"))

torch.testing.assert_close(first, reference, atol=1e-5, rtol=0)
assert after_reset == first
assert first[0] > first[-1] and max(again) < -0.5
# sphinx_gallery_end_ignore

# %%
# The first run matches eager: the filter takes a moment to believe that the level
# has dropped. Run again, it is low from the start, because it remembers. A ``.pte``
# can have several entry points, called *methods*, and this one has a second,
# ``reset``. After that call the first run repeats exactly.
#
# The ``to_executorch`` method of the stateful layer sets two options of
# ``ExecutorchBackendConfig`` that you would otherwise have to know about:
#
# - ``InitializedMutableBufferPass`` saves a buffer's first values. By default they
#   are dropped, and the state starts as whatever the RAM held. A zero state hides
#   that on a PC, where the runtime's memory starts as zeros.
# - ``MemoryPlanningPass(share_mutable_buffers=True)`` puts the state in a second
#   :term:`planned arena`, at the same place for both methods. Firmware must supply
#   both arenas, and give the same two to each method. Load both methods before the
#   first sample, because loading one writes the first values.

# sphinx_gallery_start_ignore
compare({"State passed": filter_pte, "State inside": stateful_pte})

assert pools(filter_pte) < pools(stateful_pte) < pools(filter_pte) + 1024
# sphinx_gallery_end_ignore

# %%
# The convenience costs less than 1 KB here. Passing the state is leaner, and lets one
# loaded model serve several sensors, each with a state of its own.
#
# You need not restructure a model by hand, as ``Filter`` did. With ``--stream``,
# :doc:`optrail fit <6_run>` takes it as it was trained, and makes it a step with the
# state inside.
#
# Where steps do not work
# -----------------------
# A *bidirectional* layer also reads the sequence backwards, from its end.

with must_fail("cannot run one step at a time"):
    optrail.as_step(nn.LSTM(1, 3, bidirectional=True))

# %%
# For such a layer, or to keep a model that takes a whole window of samples, go on to
# :doc:`3_scan`.
