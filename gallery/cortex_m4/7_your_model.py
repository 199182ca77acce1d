"""
Your own model
==============

The earlier pages changed one LSTM by hand. A real model has scaling, a head and habits
of its own. ``optrail.fit`` takes it as it is.

You will learn how to:

- see that an ordinary activity classifier does not fit as exported;
- make it fit, with no change to its code;
- stream it, one sample a call;
- try the firmware on new data before you have a board.
"""

# %%
# Make some signals
# -----------------
# A wristband reads three axes of acceleration 25 times a second. We imitate its wearer
# at rest, walking and running: gravity, a swing at the pace of the steps, and noise.

import torch
from torch import nn

import optrail
from optrail.guide import must_fail, quiet, show

quiet()
torch.manual_seed(0)

ACTIVITIES = ["rest", "walk", "run"]
RATE, WINDOW = 25, 20


def record(activities, samples=WINDOW):
    """One recording for each activity, as (recording, time, axis), in m/s²."""
    varied = 0.8 + 0.4 * torch.rand(2, len(activities), 1, 1)
    pace = torch.tensor([0.3, 1.8, 2.8])[activities, None, None] * varied[0]
    swing = torch.tensor([0.3, 2.5, 5.0])[activities, None, None] * varied[1]
    seconds = torch.arange(samples)[:, None] / RATE
    turns = pace * seconds + torch.rand(len(activities), 1, 3)
    motion = swing * torch.sin(2 * torch.pi * turns)
    return motion + torch.tensor([0, 0, 9.8]) + 0.8 * torch.randn_like(motion)


labels = torch.randint(3, (300,))
windows = record(labels)

# %%
# Train a classifier
# ------------------
# This is how such models are usually written, with no thought for firmware. It scales
# its input, makes its own first state, and classifies the last output of the window.


class Classifier(nn.Module):
    def __init__(self, data, bidirectional=False):
        super().__init__()
        self.register_buffer("mean", data.mean((0, 1)))
        self.register_buffer("std", data.std((0, 1)))
        self.lstm = nn.LSTM(3, 16, batch_first=True, bidirectional=bidirectional)
        self.ways = 2 if bidirectional else 1
        self.head = nn.Linear(16 * self.ways, len(ACTIVITIES))

    def forward(self, x):
        h0 = c0 = torch.zeros(self.ways, x.size(0), 16)
        out, _ = self.lstm((x - self.mean) / self.std, (h0, c0))
        return self.head(out[:, -1])


model = Classifier(windows)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(80):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(windows), labels).backward()
    optimizer.step()
model.eval()

right = model(record(labels)).argmax(1) == labels
print(f"Right on {right.float().mean():.0%} of new windows")
# sphinx_gallery_start_ignore
assert right.float().mean() > 0.9
# sphinx_gallery_end_ignore

# %%
# As exported, it does not fit
# ----------------------------
# The part has 256 KB of flash and 32 KB of RAM. The weights take under 6 KB, so that
# looks like plenty. Lower the model in the usual way, and ask.

from executorch.exir import to_edge

example = (windows[:1],)
part = {"flash": "256K", "ram": "32K"}

pte = to_edge(torch.export.export(model, example)).to_executorch().buffer
as_exported = optrail.budget(pte, **part)
print(f"Fits: {as_exported.fits}. RAM: about {as_exported.total_ram_bytes:,} bytes")
# sphinx_gallery_start_ignore
assert as_exported.fits is False and as_exported.total_ram_bytes > 32 * 1024
assert as_exported.method_allocator_bytes > as_exported.total_ram_bytes / 2
assert sum(weight.nbytes for weight in model.parameters()) < 6 * 1024
# sphinx_gallery_end_ignore

# %%
# Export wrote the LSTM out once for each sample. Most of that RAM is the runtime's
# :doc:`record of all those calls <1_cost>`, and a longer window would take more.
#
# Fit it
# ------
# Give ``fit`` the same model, example and part.

fit = optrail.fit(model, example, compiler="zig", **part)
show(fit)
# sphinx_gallery_start_ignore
assert fit.fits and fit.runtime == "executorch" and fit.max_abs_error < 1e-4
assert fit.ram_bytes < as_exported.total_ram_bytes / 4
assert any("`lstm (LSTM)` a loop of 20 steps" in change for change in fit.changes)
# sphinx_gallery_end_ignore

# %%
# Now ExecuTorch fits, in under a quarter of the RAM. The report says what changed: the
# LSTM became :doc:`a loop <3_scan>`, and calls such as the weights' transposes were
# *folded*, or computed ahead. The errors are from the model that you trained, which
# ``fit`` ran beside the result.
#
# Stream it
# ---------
# That firmware waits for a whole window, which your code has to store. With
# ``stream=True`` a call takes one sample, and the state stays in the firmware. Try it
# on a far smaller part.

small = {"flash": "16K", "ram": "2K"}
streamed = optrail.fit(model, example, stream=True, compiler="zig", **small)
show(streamed)
# sphinx_gallery_start_ignore
assert streamed.fits and streamed.runtime == "c" and streamed.max_abs_error < 1e-4
assert "flash" in streamed.runtimes["executorch"].exceeds
assert any("of shape (1, 1, 3)" in change for change in streamed.changes)
# sphinx_gallery_end_ignore

# %%
# ExecuTorch's own code is too large for this part, so ``fit`` chose
# :doc:`plain C <6_run>`. The scaling and the head are in it too. Each call gives the
# scores for all the samples since the last reset. After a window's last sample, those
# are the scores that the original gives for the window.
#
# Not every model can stream. ``fit`` checks each time, and names the layer in the way:

with must_fail("is bidirectional"):
    optrail.fit(Classifier(windows, bidirectional=True).eval(), example, stream=True)

# %%
# Try it on new data
# ------------------
# The wearer changes activity every four seconds. Send each sample to the firmware, on
# the emulated Cortex-M4. The model was trained on windows that start from a zero state,
# so reset it at the start of each window, and decide at the end.

story = torch.tensor([0, 1, 2, 1, 0, 2])
signal = record(story, samples=4 * RATE).reshape(-1, 3)

m4 = streamed.emulator()
decisions = []
for window in signal.split(WINDOW):
    m4.reset()
    for sample in window:
        scores = m4.run(sample)
    decisions.append(int(scores.argmax()))

truth = story.repeat_interleave(4 * RATE // WINDOW)
right = torch.tensor(decisions) == truth
print(f"The M4 is right on {right.sum()} of {len(right)} windows")
# sphinx_gallery_start_ignore
import matplotlib.pyplot as plt

fig, (top, bottom) = plt.subplots(
    2, figsize=(5.2, 4), sharex=True, layout="constrained"
)
top.plot(torch.arange(len(signal)) / RATE, signal, linewidth=0.6)
top.set(title="The firmware's decisions, on the emulator", ylabel="Acceleration, m/s²")
edges = torch.arange(len(truth) + 1) * WINDOW / RATE
bottom.stairs(truth, edges, baseline=None, color="#f0a04b", lw=4, label="truth")
middles = (edges[:-1] + edges[1:]) / 2
bottom.plot(middles, decisions, "o", color="#12355b", ms=4, label="emulated Cortex-M4")
bottom.set(xlabel="Seconds", yticks=range(3), yticklabels=ACTIVITIES, ylim=(-0.4, 2.4))
fig.legend(loc="outside lower center", ncols=2, frameon=False)
show(fig)

assert decisions == model(signal.reshape(-1, WINDOW, 3)).argmax(1).tolist()
assert right.float().mean() >= 0.9
# sphinx_gallery_end_ignore

# %%
# The dots are the firmware's decisions, and each is the one that PyTorch makes for that
# window. If a dot leaves the line, the fault is in the model, not in the conversion.
#
# Do it with yours
# ----------------
# Write a script with a function ``build`` that returns your trained model and a tuple
# of example inputs, as ``(model, example)`` here. Then:
#
# .. code-block:: sh
#
#    optrail fit model.py -o firmware --stream --flash 16K --ram 2K
#
# :doc:`Fit your model </fit>` lists the options, what streams and what does not, and
# what some well-known architectures take.
