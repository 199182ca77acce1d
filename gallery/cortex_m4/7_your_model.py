"""
Your own model
==============

This page turns your own PyTorch model into C firmware for a Cortex-M4. You do not have
to rewrite the model: ``optrail fit`` takes it as you trained it. The first section is
the whole recipe. The rest is a worked example, which trains a classifier on real
recordings and checks that the firmware makes the same decisions as PyTorch.
"""

# %%
# Do it with yours
# ----------------
# :doc:`Install optrail </install>`. Then write a file ``model.py`` with a function
# ``build``, which returns your model and a tuple of example inputs. The example fixes
# the shape of each input.
#
# .. code-block:: python
#
#    import torch
#    from torch import nn
#
#
#    class Net(nn.Module):  # Yours.
#        def __init__(self):
#            super().__init__()
#            self.lstm = nn.LSTM(6, 32, batch_first=True)
#            self.head = nn.Linear(32, 4)
#
#        def forward(self, x):
#            return self.head(self.lstm(x)[0][:, -1])
#
#
#    def build():
#        model = Net()  # Load your trained weights here.
#        return model.eval(), (torch.randn(1, 100, 6),)
#
# The first command below writes the firmware, and says whether it fits a chip with 128
# KB of flash and 16 KB of RAM. Put in your own chip's sizes. The second command builds
# the firmware's *self-test* and runs it on your PC. The self-test checks the C against
# outputs that ``fit`` recorded.
#
# .. code-block:: sh
#
#    optrail fit model.py -o firmware --stream --flash 128K --ram 16K
#    cc firmware/*.c firmware/selftest/*.c -o selftest && ./selftest && echo passed
#
# The folder ``firmware`` now holds C files that you
# :doc:`add to your project </projects>`. With ``--stream``, each call of the firmware
# takes only the newest :term:`time steps <time step>`, and the firmware remembers what
# it needs from earlier ones. Without ``--stream``, each call takes a whole window, here
# 100 time steps.
#
# Train on real recordings
# ------------------------
# The worked example uses the BasicMotions data set, by Jack Clements of the University
# of East Anglia, which comes with the ``sktime`` package. Four students wore a smart
# watch during four activities. Each :term:`recording` is ten seconds of acceleration
# and rotation: 100 time steps of 6 channels. The model is a convolution, a GRU and a
# linear layer, and it must name the activity.

import numpy as np
import torch
from torch import nn

import optrail
from optrail.guide import quiet, show

quiet()

ACTIVITIES = ["badminton", "running", "standing", "walking"]
train_x, train_labels = optrail.example.basic_motions("train")
test_x, test_labels = optrail.example.basic_motions("test")


class Classifier(nn.Module):
    def __init__(self, channels, units=48):
        super().__init__()
        self.conv = nn.Conv1d(channels, 16, kernel_size=6, stride=2)
        self.norm = nn.BatchNorm1d(16)
        self.gru = nn.GRU(16, units, batch_first=True)
        self.head = nn.Linear(units, len(ACTIVITIES))

    def forward(self, x):  # recording, time, channel
        features = self.norm(self.conv(x.transpose(1, 2))).relu()
        out, _ = self.gru(features.transpose(1, 2))
        return self.head(out[:, -1])


torch.manual_seed(0)
model = Classifier(channels=train_x.size(2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(60):
    nn.functional.cross_entropy(model(train_x), train_labels).backward()
    optimizer.step()
    optimizer.zero_grad()

in_pytorch = model.eval()(test_x).argmax(1)
print(f"PyTorch is right on {(in_pytorch == test_labels).sum()} of {len(test_x)}")
# sphinx_gallery_start_ignore
assert test_x.shape == (40, 100, 6) and (in_pytorch == test_labels).sum() >= 35
torch.testing.assert_close(model(test_x), optrail.example.trained_classifier()(test_x))
# sphinx_gallery_end_ignore

# %%
# Check the firmware on your data
# -------------------------------
# To learn whether the firmware is as accurate as the model, give ``fit`` your test
# recordings. Save them in an ``.npz`` file under the name of ``forward``'s argument,
# which is ``x`` here, and save their true classes as ``labels``. ``fit`` then sends
# every recording through both the model and the firmware.

np.savez("test.npz", x=test_x.numpy(), labels=test_labels.numpy())

part = {"flash": "128K", "ram": "8K", "mhz": 80, "deadline": "200ms"}
example = (test_x[:1],)
fit = optrail.fit(model, example, stream=True, data="test.npz", compiler="zig", **part)
show(fit)
# sphinx_gallery_start_ignore
assert fit.fits and fit.runtime == "c" and fit.data.samples == len(test_x)
assert (fit.hop, fit.delay) == (2, 2)
assert fit.data.agreement == 1 and fit.data.accuracy == fit.data.reference_accuracy
# sphinx_gallery_end_ignore

# %%
# The line "Your data" gives the answer: the firmware chooses the same activity as
# PyTorch for every recording, so the two have the same accuracy. The table under that
# line compares the scores of the classes. "Error over variation" is the firmware's
# typical error in a score, divided by the standard deviation of that score.
#
# This model has a convolution in front of its GRU, and the convolution decides how you
# call the :term:`streamed <streaming>` firmware:
#
# - The convolution has a stride of 2, so each call takes 2 time steps: the :term:`hop`
#   is 2.
# - The convolution is 6 time steps wide, so its first result needs 6 / 2 = 3 calls. You
#   must ignore the outputs of the first 2 calls: the :term:`delay` is 2.
#
# :ref:`The C loop for streams <stream-loop>` handles both numbers. To check your data
# from the command line, add ``--data``. The flag ``--force`` lets ``fit`` replace the
# folder that it wrote before.
#
# .. code-block:: sh
#
#    optrail fit model.py -o firmware --force --stream --data test.npz
#
# Run it on the M4
# ----------------
# The emulator is slow, so ``fit`` checked most of the recordings with the same C
# compiled for your PC. The code below sends all of them through the emulated Cortex-M4.
# In training, the GRU began each recording with a :term:`state` of zeros, so
# ``classify`` resets the firmware before each recording. It then keeps only the scores
# from the last call.

import matplotlib.pyplot as plt

m4 = fit.emulator()


def classify(recording):
    m4.reset()
    for steps in recording.split(fit.hop):
        scores = m4.run(steps)
    return scores.argmax()


on_m4 = torch.tensor([classify(recording) for recording in test_x])
print(f"The M4 is right on {(on_m4 == test_labels).sum()} of {len(test_x)}")

fig, axes = plt.subplots(2, 2, figsize=(5.2, 3.8), sharey=True, layout="constrained")
for label, ax in enumerate(axes.flat):
    first = test_labels.tolist().index(label)
    ax.plot(test_x[first, :, :3], linewidth=0.8)
    ax.set_title(f"{ACTIVITIES[label]}\nM4 says: {ACTIVITIES[on_m4[first]]}", size=10)
fig.supylabel("Acceleration")
show(fig)
# sphinx_gallery_start_ignore
assert on_m4.equal(in_pytorch)
# sphinx_gallery_end_ignore

# %%
# The plots show the acceleration in the first test recording of each activity. The
# emulated M4 makes the same decision as PyTorch for every recording. So where the M4
# names the wrong activity, the mistake comes from the trained model, not from the
# firmware.
#
# Not every model can be :doc:`streamed </streaming>`. A bidirectional layer, for
# example, needs time steps that have not arrived yet. ``fit`` then names the layer that
# is in the way, and you can leave out ``--stream``. :doc:`Fit your model </fit>`
# explains all the options, and the next tutorial
# :doc:`makes this classifier faster <8_cycles>`.
