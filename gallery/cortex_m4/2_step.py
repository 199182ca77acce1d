"""
One step at a time
==================

An LSTM that is exported in the usual way
:doc:`needs more RAM for every time step of its input <1_cost>`. This page removes that
growth. You export a model that computes a single :term:`time step`, and the firmware
calls it in a loop. The memory then no longer depends on the length of the signal.

:doc:`optrail fit --stream <6_run>` does all of this for you. This page does it by hand
for ExecuTorch, and shows two mistakes that give wrong results without any error.
"""

# %%
# Export one step of the stock layer
# ----------------------------------
# All that an LSTM remembers of the past is its :term:`state`, which is two tensors: the
# hidden state ``h``, which is also the LSTM's output, and the cell state ``c``. So one
# step of an LSTM is a function that takes one time step of input and the state, and
# returns the next state.
#
# The simplest way to get that function is to export PyTorch's own ``nn.LSTM`` with an
# input of length 1, and with the state as a second argument. The table compares the
# result with the usual export of five time steps, on a Cortex-M4. The :term:`pools` are
# the RAM that the firmware must give to ExecuTorch, and the instructions are the Arm
# instructions that one call executes.

import optrail
from optrail.guide import Table, must_fail, quiet, show

quiet()

import torch
from executorch.exir import to_edge
from torch import nn

lstm = optrail.example.trained_lstm().lstm
inputs, units = lstm.input_size, lstm.hidden_size


def lower(module, *args):
    return to_edge(torch.export.export(module, args)).to_executorch().buffer


def compare(files):
    budgets = [optrail.budget(pte) for pte in files.values()]
    rows = [
        [name, b.pool_bytes, b.total_flash_bytes["Os"], b.instructions["Os"]]
        for name, b in zip(files, budgets, strict=True)
    ]
    headers = ["Form", "Pools, bytes", "Flash, bytes", "Instructions"]
    show(Table(headers, rows, title="Under ExecuTorch at -Os, estimated"))
    return budgets


unrolled = lower(optrail.example.trained_lstm(), torch.zeros(1, 5, inputs))
state = (torch.zeros(1, 1, units), torch.zeros(1, 1, units))
stock = lower(lstm, torch.zeros(1, 1, inputs), state)
five, one = compare({"Five steps": unrolled, "One step": stock})
# sphinx_gallery_start_ignore
assert five.pool_bytes / 5 < one.pool_bytes < five.pool_bytes / 2
assert "aten::permute_copy.out" in optrail.read_pte(stock).operators
# sphinx_gallery_end_ignore

# %%
# One step needs less RAM than five, but more than a fifth as much. The reason is that
# ``nn.LSTM`` does other work around the arithmetic. In every call it adds and removes
# axes, and it copies its weights into RAM to transpose them.
#
# Write a lean cell
# -----------------
# A *cell* is a module that does the arithmetic of one time step and nothing else: two
# matrix products, and then the four :term:`gates <gate>`. The cell below transposes the
# weights and adds the two biases in ``__init__``. That work is then done once, before
# export, and not on the device.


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


cell, x_t = LeanCell(lstm), torch.ones(1, inputs)
h, c = torch.full((1, units), 0.5), torch.full((1, units), -0.5)
lean = lower(cell, x_t, h, c)

# %%
# You do not have to write such a cell yourself. ``optrail.as_step`` makes one from a
# copy of the weights of any ``nn.LSTM``, ``nn.GRU`` or ``nn.RNN`` that is not
# bidirectional. The layer may be stacked, or have a projection. Call the result as
# ``y, *state = step(x_t, *state)``, where ``x_t`` is one time step of input.

step = optrail.as_step(lstm)
stepped = lower(step, x_t, *step.initial_state())
print(*optrail.read_pte(stepped).operators, sep="\n")
by_hand, converted = compare({"Lean cell": lean, "as_step": stepped})
# sphinx_gallery_start_ignore
torch.testing.assert_close(cell(x_t, h, c), lstm(x_t, (h, c))[1])
assert converted.pool_bytes < by_hand.pool_bytes < one.pool_bytes / 2
assert by_hand.total_flash_bytes["Os"] - converted.total_flash_bytes["Os"] > 30_000
assert converted.total_flash_bytes["Os"] > 64 * 1024
assert set(optrail.read_pte(stepped).operators) <= set(optrail.kernel_list("portable"))
# sphinx_gallery_end_ignore

# %%
# Both cells need less than half the pools of the ``nn.LSTM`` step above, and both need
# only ExecuTorch's :term:`portable kernels`. The cell from ``as_step`` executes more
# instructions, but needs less RAM and flash. It computes three gates with a single
# ``sigmoid``. It also avoids ``chunk``, whose kernel is compiled for every pair of
# dtypes, and that saves over 30 KB of flash. Even so, the firmware is still too large
# for a chip with 64 KB of flash.
#
# **The first mistake** is to pass one tensor of zeros as the example for both ``h`` and
# ``c``. Export then treats the two as the same input, and the exported cell computes
# wrong results. The hand-written cell exports without complaint, while the cell from
# ``as_step`` raises an error. To avoid the mistake, take the example state from
# ``step.initial_state()``.

zeros = torch.zeros(1, units)
confused = torch.export.export(cell, (x_t, zeros, zeros)).module()
error = (confused(x_t, h, c)[0] - cell(x_t, h, c)[0]).abs().max()
print(f"The exported cell is wrong by {error:.3f}")

with must_fail("One tensor was given for two inputs"):
    torch.export.export(step, (x_t, zeros, zeros))
# sphinx_gallery_start_ignore
assert error > 1e-3
# sphinx_gallery_end_ignore

# %%
# Stream a signal
# ---------------
# To try the step on a long signal, train a filter that removes noise. The signal's true
# level switches between -1 and 1 at random times, and the model must recover that level
# from noisy readings. Training uses the ordinary ``nn.LSTM``, on whole sequences.

torch.manual_seed(1)
rnn = nn.LSTM(1, 8)
sensors, head = rnn.input_size, nn.Linear(rnn.hidden_size, 1)


def readings(steps, batch):
    switches = (torch.rand(steps, batch, 1) < 0.03).cumsum(0)
    level = (switches + torch.randint(2, (batch, 1))) % 2 * 2.0 - 1
    return level + 0.6 * torch.randn(steps, batch, sensors), level


optimizer = torch.optim.Adam([*rnn.parameters(), *head.parameters()], lr=0.03)
for _ in range(150):
    noisy, level = readings(steps=40, batch=32)
    optimizer.zero_grad()
    nn.functional.mse_loss(head(rnn(noisy)[0]), level).backward()
    optimizer.step()

# %%
# After training, put the step and the linear layer, ``head``, into one module, and
# :term:`lower <lowering>` that module to a ``.pte`` file. The loop below does what
# firmware would do: it runs the file once for each time step, copies the state that
# comes back, and passes the copy to the next call. The plot compares the result with
# :term:`eager` PyTorch, which gets the whole sequence at once.

import matplotlib.pyplot as plt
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

streamed, eager = torch.stack(outputs), head(rnn(noisy)[0]).detach()
print(f"Largest difference from eager: {(streamed - eager).abs().max():.0e}")

fig, ax = plt.subplots(figsize=(5.2, 3.6), layout="constrained")
ax.plot(noisy[:, 0, 0], ".", color="0.65", markersize=3, label="readings")
ax.plot(eager.flatten(), color="orange", linewidth=4, label="eager")
ax.plot(streamed.flatten(), "--", color="navy", linewidth=1.2, label=".pte")
ax.set(title="The streamed .pte matches PyTorch", xlabel="Time step", ylabel="Level")
fig.legend(loc="outside lower center", ncols=3)
show(fig)
# sphinx_gallery_start_ignore
assert (streamed - eager).abs().max() < 1e-5
assert (streamed - level).norm() < 0.6 * (noisy - level).norm()
# sphinx_gallery_end_ignore

# %%
# Why the copy matters
# --------------------
# **The second mistake** is to leave out the copy of the state. In Python you would not
# notice, because ExecuTorch's Python runtime returns copies anyway. The C++ runtime
# does not. Its ``get_output`` returns a pointer into the :term:`planned arena`, and its
# ``set_input`` copies into that same arena. To save RAM, ExecuTorch may place an output
# in the same bytes as an input.
#
# The code below uses a private method to make Python behave as C++ does.

state, outputs = model.step.initial_state(), []
for x_t in noisy:
    y, *state = forward._method.call([x_t, *state], clone_outputs=False)
    outputs.append(y.clone())
wrong = (torch.stack(outputs) - eager).abs().max()
print(f"Without the copy, the filter is wrong by up to {wrong:.2f}")
# sphinx_gallery_start_ignore
assert wrong > 0.1
# sphinx_gallery_end_ignore

# %%
# The returned state was still in the arena when the next call began. Setting one input
# overwrote a part of that state before it had been passed in, and no call reported an
# error.
#
# Whether this happens depends on where ExecuTorch places each tensor, so a loop that
# works for one model can break with the next. Always copy the outputs out of the arena,
# as :doc:`the firmware that optrail writes <5_firmware>` does.
#
# Keep the state in the ``.pte``
# ------------------------------
# If you would rather not handle the state in your firmware, use
# ``optrail.as_stateful``. It keeps the state in the module's buffers, so the caller
# passes only the input. The file gets a second :term:`method`, ``reset``, which
# restores the initial state. The initial state is zeros, unless you give another.
#
# In this example, the initial state is the one that the filter has after 20 readings of
# +1. Each run then gives the filter five readings of -1.

_, high = rnn(torch.ones(20, 1, sensors))
stateful = optrail.as_stateful(rnn, high)
model = nn.Sequential(stateful, head).eval()
stateful_pte = stateful.to_executorch(model, (noisy[0],)).buffer

program = Runtime.get().load_program(stateful_pte)
forward, reset = program.load_method("forward"), program.load_method("reset")
low = -torch.ones(5, 1, sensors)


def run(label):
    outputs = torch.stack([forward.execute([x_t])[0] for x_t in low])
    print(f"{label:12}", *(f"{y:+.2f}" for y in outputs.flatten()))
    return outputs


first, again = run("First"), run("Again")
reset.execute([])
after_reset = run("After reset")
passed, inside = compare({"State passed": filter_pte, "State inside": stateful_pte})
# sphinx_gallery_start_ignore
torch.testing.assert_close(first, head(rnn(low, high)[0]), atol=1e-5, rtol=0)
assert after_reset.equal(first) and first[0] > first[-1] and again.max() < -0.5
assert passed.pool_bytes < inside.pool_bytes
# sphinx_gallery_end_ignore

# %%
# In the first run, the output falls as the filter notices the new level. The second run
# carries on from there, so its output is low from the start. After ``reset``, the
# outputs are those of the first run again.
#
# The table shows that keeping the state inside takes more RAM than passing it. State
# inside also ties the loaded model to one signal, whereas a model that is passed its
# state can serve several sensors.
#
# If you lower a stateful model yourself, set the two options of
# ``ExecutorchBackendConfig`` that ``stateful.to_executorch`` sets:
#
# - ``InitializedMutableBufferPass`` saves the buffers' initial values in the file.
#   Without it, the state starts as whatever the RAM held. You may not notice that on a
#   PC, where fresh memory is often zero.
# - ``MemoryPlanningPass(share_mutable_buffers=True)`` puts the state in a second arena,
#   so that ``forward`` and ``reset`` can share it. Your firmware must give both methods
#   the same two arenas. It must also load both methods before the first call, because
#   loading a method writes the initial values over the state.
#
# Where steps do not work
# -----------------------
# A bidirectional layer also reads the sequence backwards from its end, so it cannot
# give an output before the whole input has arrived. ``as_step`` refuses such a layer.
# Use :doc:`a loop inside the file <3_scan>` instead.

with must_fail("cannot run one step at a time"):
    optrail.as_step(nn.LSTM(1, 3, bidirectional=True))
