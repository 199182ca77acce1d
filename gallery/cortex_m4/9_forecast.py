"""
Forecast a heartbeat
====================

Real sensors cause two problems for firmware with int8 weights. Their raw readings often
lie far from zero, so that rounding could lose the signal. And the signal never ends, so
that small errors could pile up. This page trains an LSTM to forecast such a signal,
compiles it for a Cortex-M4 with int8 weights, and shows that the firmware forecasts as
well as PyTorch does. It builds on :doc:`7_your_model`, which introduces
``optrail.fit``.
"""

# %%
# Train on raw readings
# ---------------------
# The ``sktime`` package has 7,500 readings of an electrocardiogram (ECG). They come
# from the MIT-BIH Arrhythmia Database, by George Moody and Roger Mark, which PhysioNet
# publishes. The file is in millivolts, but firmware would get *counts* from an
# analogue-to-digital converter. So the code turns the values back into counts: 200
# counts are one millivolt, and 1,024 counts are zero volts.

from importlib.resources import files

import numpy as np
import torch
from torch import nn

import optrail
from optrail.guide import Table, quiet, show

quiet()

path = files("sktime") / "datasets/data/mitdb/mitdb.csv"
millivolts = np.loadtxt(path, delimiter=",", skiprows=1, usecols=0)
counts = torch.tensor(1024 + 200 * millivolts, dtype=torch.float32)[:, None]
train, test = counts[:5000], counts[5000:]
print(f"Mean {train.mean():.0f}, standard deviation {train.std():.0f}")
# sphinx_gallery_start_ignore
assert len(counts) == 7500 and train.mean() > 25 * train.std()
# sphinx_gallery_end_ignore

# %%
# The mean is over 25 times the standard deviation, so the signal is a small ripple on a
# large offset. Each reading is one :term:`time step`. After each reading, the model
# below forecasts the reading that will come four time steps later.
#
# The model first subtracts the mean and divides by the standard deviation. Its LSTM
# then predicts how much the signal will change, and the last layer adds that change to
# the newest reading. Because the scaling is a part of the model, the firmware takes
# counts and gives counts. The offset is also gone before the int8 LSTM rounds its
# input.

AHEAD, WINDOW = 4, 64


class Normalize(nn.Module):
    def __init__(self, mean, spread):
        super().__init__()
        self.mean, self.spread = mean, spread

    def forward(self, counts):
        return (counts - self.mean) / self.spread


class AddChange(nn.Module):
    def __init__(self, spread):
        super().__init__()
        self.spread = spread

    def forward(self, counts, change):
        return counts + self.spread * change


class Forecaster(nn.Module):
    def __init__(self, mean, spread, units=32):
        super().__init__()
        self.normalize, self.add = Normalize(mean, spread), AddChange(spread)
        self.lstm = nn.LSTM(1, units, batch_first=True)
        self.head = nn.Linear(units, 1)

    def forward(self, x):  # recording, time, channel
        out, _ = self.lstm(self.normalize(x))
        return self.add(x, self.head(out))


torch.manual_seed(0)
model = Forecaster(train.mean().item(), train.std().item())
windows = train.unfold(0, WINDOW + AHEAD, 1).transpose(1, 2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 300)
for _ in range(300):
    batch = windows[torch.randint(len(windows), (64,))]
    nn.functional.mse_loss(model(batch[:, :-AHEAD]), batch[:, AHEAD:]).backward()
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()

# %%
# Check the firmware against targets
# ----------------------------------
# A forecaster has no classes to get right, so its data file has ``targets`` in place of
# ``labels``. The targets are the values that the model should give: here, the readings
# four time steps later.
#
# The test data is one :term:`recording` of about 2,500 time steps, which the model did
# not see in training. The example input has only 64 time steps, but
# :term:`streamed <streaming>` firmware can be checked on recordings of any greater
# length. This page uses int8 because that format has the largest error. For your own
# model, see :ref:`how to choose a weight format <weight-format>`.

x, targets = test[None, :-AHEAD], test[None, AHEAD:]
np.savez("ecg.npz", x=x.numpy(), targets=targets.numpy())

example = (train[None, :WINDOW],)
options = {"stream": True, "weights": "int8", "data": "ecg.npz", "compiler": "zig"}
fit = optrail.fit(model.eval(), example, flash="32K", ram="2K", **options)
show(fit)
# sphinx_gallery_start_ignore
assert fit.fits and fit.runtime == "c" and fit.hop == 1 and not fit.warnings
assert any("weights as int8" in change for change in fit.changes)
assert not any(".py" in layer.name for layer in fit.layers)  # A path would vary.
assert x.shape == (1, 2496, 1) and fit.data.agreement is None
assert fit.errors[0].relative_error < 0.03
# sphinx_gallery_end_ignore

# %%
# The report's "Largest error" is in counts. That error is far smaller for ExecuTorch,
# because only the plain C has int8 weights. The report then answers two different
# questions:
#
# - **Does the firmware forecast as well as PyTorch?** The line "Your data" gives the
#   root mean square error (RMSE) of each against the targets, in counts.
# - **How closely does the firmware follow PyTorch?** The column "Error over variation"
#   divides the root mean square difference between the two forecasts by the standard
#   deviation of PyTorch's forecast. Here the ratio is under 0.03, and the
#   :ref:`tolerance <tolerance>` allows 0.1. A standard deviation does not include the
#   offset, so a large offset cannot hide an error.
#
# To do the same on the command line, write a ``model.py`` whose function ``build``
# returns ``model.eval(), example``, and run:
#
# .. code-block:: sh
#
#    optrail fit model.py -o firmware --stream --weights int8 --data ecg.npz
#
# Run it on the M4
# ----------------
# The report only summarises the forecasts. To get each one, the code below
# sends every reading through the emulated Cortex-M4, one reading in each call. For
# comparison, it also scores the simplest possible forecast, which repeats the last
# reading.

m4 = fit.emulator()
forecasts = {
    "Repeat the last reading": x.flatten(),
    "PyTorch": model(x).detach().flatten(),
    "Emulated M4, int8": torch.tensor([m4.run(reading).item() for reading in x[0]]),
}
truth = targets.flatten()
rmse = {name: (y - truth).square().mean().sqrt() for name, y in forecasts.items()}
show(Table(["Forecast", "RMSE, counts"], [(k, f"{v:.2f}") for k, v in rmse.items()]))
# sphinx_gallery_start_ignore
repeated, in_pytorch, on_m4 = (value.item() for value in rmse.values())
assert abs(on_m4 / in_pytorch - 1) < 0.01 and in_pytorch < 0.5 * repeated
assert abs(fit.data.rmse / on_m4 - 1) < 1e-3
assert abs(fit.data.reference_rmse / in_pytorch - 1) < 1e-4
# sphinx_gallery_end_ignore

# %%
# The firmware's RMSE is within 1% of PyTorch's, and less than half the RMSE of
# repeating the last reading. To see whether errors pile up, look at a heartbeat that
# comes after the firmware has run for 2,000 calls without a reset.

import matplotlib.pyplot as plt

peak = 2000 + truth[2000:-100].argmax().item()
shown = torch.arange(peak - 70, peak + 70)
from_torch, from_m4 = forecasts["PyTorch"], forecasts["Emulated M4, int8"]

fig, (top, bottom) = plt.subplots(
    2, figsize=(5.2, 4.6), height_ratios=(3, 1), sharex=True, layout="constrained"
)
top.plot(shown, truth[shown], ".", color="gray", markersize=4, label="Reading")
top.plot(shown, from_torch[shown], color="orange", linewidth=3, label="PyTorch")
top.plot(shown, from_m4[shown], "--", color="navy", linewidth=1.2, label="M4, int8")
top.set(title="Forecasts, four time steps ahead", ylabel="Counts")
top.legend()
bottom.plot(shown, (from_m4 - from_torch)[shown], color="navy", linewidth=1.2)
bottom.set(title="The M4 minus PyTorch", xlabel="Time step", ylabel="Counts")
show(fig)
# sphinx_gallery_start_ignore
assert np.ptp(truth[shown].numpy()) > 200 and (from_m4 - from_torch).abs().max() < 10
# sphinx_gallery_end_ignore

# %%
# The forecast is late for the start of the beat, but it is late in PyTorch too, so the
# firmware is not the cause. The lower plot shows the firmware's own error. The beat is
# over 200 counts high, and no forecast in the whole recording differs from PyTorch's by
# as much as ten counts.
#
# The data is a short piece of one person's ECG. The test shows that the firmware
# follows the model, not that the model would suit other hearts.
#
# The remaining tutorials explain why ``fit`` changes a model. They begin with
# :doc:`what an unchanged LSTM costs under ExecuTorch <1_cost>`.
