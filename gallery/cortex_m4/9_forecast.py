"""
Forecast a heartbeat
====================

A sensor gives raw counts, far from zero, and its signal never ends. This page trains a
forecaster on such a signal, streams it with int8 weights, and shows that the firmware
forecasts as well as PyTorch does.
"""

# %%
# Train on raw readings
# ---------------------
# The ``sktime`` package has 7,500 samples of an electrocardiogram (ECG) from the
# MIT-BIH Arrhythmia Database, by George Moody and Roger Mark, which PhysioNet
# publishes. The file is in millivolts. Turn those back into what firmware would read
# from the converter: 200 counts a millivolt, with zero at 1,024.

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
# The offset is far larger than the signal. The model removes the offset itself, so the
# firmware takes counts and gives counts. After each reading, it forecasts the reading
# four samples later.

AHEAD, WINDOW = 4, 64


class Forecaster(nn.Module):
    def __init__(self, mean, spread, units=32):
        super().__init__()
        self.mean, self.spread = mean, spread
        self.lstm = nn.LSTM(1, units, batch_first=True)
        self.head = nn.Linear(units, 1)

    def forward(self, x):  # recording, time, channel
        out, _ = self.lstm((x - self.mean) / self.spread)
        return x + self.spread * self.head(out)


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
# Save the held-out readings with their ``targets``, the values that the model should
# give. They are one recording of about 2,500 samples. The example has only 64, but a
# :term:`streamed <streaming>` model takes recordings of any greater length.

x, targets = test[None, :-AHEAD], test[None, AHEAD:]
np.savez("ecg.npz", x=x.numpy(), targets=targets.numpy())

example = (train[None, :WINDOW],)
options = {"stream": True, "weights": "int8", "data": "ecg.npz", "compiler": "zig"}
fit = optrail.fit(model.eval(), example, flash="32K", ram="2K", **options)
show(fit)
# sphinx_gallery_start_ignore
assert fit.fits and fit.runtime == "c" and fit.hop == 1 and not fit.warnings
assert any("weights as int8" in change for change in fit.changes)
assert x.shape == (1, 2496, 1) and fit.data.agreement is None
assert fit.errors[0].relative_error < 0.03
# sphinx_gallery_end_ignore

# %%
# *Error over variation* is what the :ref:`tolerance <tolerance>` limits: the
# firmware's distance from PyTorch, as a share of how much the forecast varies. The
# offset does not count as variation. The root mean square error (RMSE) is each one's
# distance from the targets, in counts. On the command line, with a ``model.py`` whose
# ``build`` returns ``model.eval(), example``:
#
# .. code-block:: sh
#
#    optrail fit model.py -o firmware --stream --weights int8 --data ecg.npz
#
# Run it on the M4
# ----------------
# ``fit`` checks data with the C built for this PC, and only the first part on the
# emulator. Here every reading goes through the emulated Cortex-M4, one a call.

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
# The firmware's RMSE is PyTorch's within 1%, and less than half that of repeating the
# last reading. Here is a heartbeat that comes after 2,000 calls without a reset.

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
top.set(title="Forecasts, four samples ahead", ylabel="Counts")
top.legend()
bottom.plot(shown, (from_m4 - from_torch)[shown], color="navy", linewidth=1.2)
bottom.set(title="The M4 minus PyTorch", xlabel="Sample", ylabel="Counts")
show(fig)
# sphinx_gallery_start_ignore
assert np.ptp(truth[shown].numpy()) > 200 and (from_m4 - from_torch).abs().max() < 10
# sphinx_gallery_end_ignore

# %%
# The forecast is late for the start of the beat, in PyTorch and on the M4 alike. The
# beat is over 200 counts high, and rounding the weights moves no forecast by even ten.
# This is a short piece of one recording: it shows that the firmware follows the model,
# not that the model suits other hearts. Next,
# :doc:`what the first tutorial's LSTM costs under ExecuTorch <1_cost>`.
