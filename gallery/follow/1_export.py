"""
Train and export: the ATen graph
================================

You will train a small LSTM with Lightning, capture it with ``torch.export``, and read
the captured graph line by line. On the way you will meet two slips that are easy to
make: calling ``export_for_training``, and exporting the wrong instance.
"""

# sphinx_gallery_thumbnail_flow = ["nn.LSTM", "aten.lstm.input"]

# %%
# Train the model
# ---------------
# The model is one ``nn.LSTM`` with one input feature and three hidden units. It
# returns its output for every time step, and learns from the last one.

import logging
import warnings

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import optrail
from optrail.guide import graph_dump, must_fail, quiet, show

quiet()  # Hides a few known, harmless warnings.


class SimpleLSTM(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(input_size=1, hidden_size=3, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]

    def training_step(self, batch, batch_idx):
        x, y = batch
        return nn.functional.mse_loss(self(x)[:, -1], y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


# %%
# The data is ten random sequences of five steps. What the model learns does not matter
# here, only that its weights change.

torch.manual_seed(0)
inputs, targets = torch.randn(10, 5, 1), torch.randn(10, 3)
model = SimpleLSTM()
loss_before = model.training_step((inputs, targets), 0).item()

logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*(many workers|available but not used)")
    pl.Trainer(max_epochs=5, accelerator="cpu", barebones=True).fit(
        model, DataLoader(TensorDataset(inputs, targets), batch_size=3)
    )

loss_after = model.training_step((inputs, targets), 0).item()
print(f"Loss: {loss_before:.4f} before, {loss_after:.4f} after")
# sphinx_gallery_start_ignore
assert loss_after < loss_before
# sphinx_gallery_end_ignore

# %%
# The later tutorials get these same weights from ``optrail.example``, which repeats
# the training in plain PyTorch.

# sphinx_gallery_start_ignore
torch.testing.assert_close(
    model.state_dict(), optrail.example.trained_lstm().state_dict()
)
# sphinx_gallery_end_ignore

# %%
# What replaced export_for_training
# ---------------------------------
# Older scripts export twice: first with ``export_for_training``, then with ``export``.
# They now stop at the import.

with must_fail("cannot import name 'export_for_training'"):
    from torch.export import export_for_training  # noqa: F401

# %%
# One call to ``torch.export.export`` does the whole job. It runs the model on an
# example input and records each :term:`operator` that is called. Call ``eval()`` first,
# or layers such as dropout are recorded in training mode.

x = torch.randn(1, 5, 1)  # One sequence, five steps, one feature.
exported = torch.export.export(model.eval(), (x,))

aten = optrail.stage(exported)
show(graph_dump(aten))

# %%
# Read the graph
# --------------
# This is what ``print(exported)`` shows, with less punctuation. Each line is a
# :term:`node`: its name, the type and shape of its result, and the call that makes it.
# The operators belong to :term:`ATen`, PyTorch's tensor library.
#
# ``zeros`` and ``zeros_1``
#     The initial hidden state *h* and cell state *c*. You gave none, so ``nn.LSTM``
#     made them.
#
# ``lstm``
#     The whole layer, all five steps, as one call. ``input`` names the
#     :term:`overload` that takes a plain tensor. Its arguments are the sequence, the
#     two states and the four weights, which are inputs of the graph with names that
#     begin ``p_``. Then come the settings: biases, one layer, no dropout, not training,
#     not bidirectional, batch first.
#
# ``getitem``, three times
#     These unpack its results: the output sequence, the last *h* and the last *c*. The
#     model returns only the first. ``getitem`` is Python's indexing and no operator, so
#     this graph has six nodes but only three operator calls.

# sphinx_gallery_start_ignore
assert [call.operator for call in aten.calls] == [
    *["aten::zeros.default"] * 2,
    "aten::lstm.input",
    *["getitem"] * 3,
]
assert len(aten.calls) == 6 and sum(aten.counts[n] for n in aten.operators) == 3
assert aten.calls[2].arguments[3:] == ("True", "1", "0.0", "False", "False", "True")
# sphinx_gallery_end_ignore

# %%
# So there *is* an LSTM operator at this stage, and it is natural to look for its
# :term:`kernel` next. But this graph is not the one that runs on a device.
#
# Export the instance that you trained
# ------------------------------------
# ``export(SimpleLSTM(), ...)`` succeeds too, and gives a graph with the same lines. Its
# weights, though, are new random ones.

untrained = torch.export.export(SimpleLSTM().eval(), (x,))

with torch.no_grad():
    right = (exported.module()(x) - model(x)).abs().max()
    wrong = (untrained.module()(x) - model(x)).abs().max()
print("Largest difference from the trained model")
print(f"  export(model):        {right:.3f}")
print(f"  export(SimpleLSTM()): {wrong:.3f}")
# sphinx_gallery_start_ignore
assert right < 1e-6 and wrong > 0.05
assert optrail.stage(untrained).counts == aten.counts
# sphinx_gallery_end_ignore

# %%
# Nothing warns you of this, so compare every export with the model that it came from.
# In :doc:`the next tutorial <2_decompose>`, ``aten.lstm.input`` disappears.
