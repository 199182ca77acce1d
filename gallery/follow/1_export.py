"""
Train and export: the ATen graph
================================

The first step from PyTorch to ExecuTorch is to *export* the model: to record its
computation as a :term:`graph`, which can run without Python. This tutorial trains a
small LSTM, exports it, and reads the graph line by line. It also shows two common
mistakes: calling ``export_for_training``, which no longer exists, and exporting an
untrained copy of the model. You need to know PyTorch, but not ExecuTorch.
"""

# sphinx_gallery_thumbnail_flow = ["nn.LSTM", "aten.lstm.input"]

# %%
# Train the model
# ---------------
# The model is one ``nn.LSTM`` with one input feature and three hidden units, small
# enough that you can read its whole graph. We train it with PyTorch Lightning on ten
# :term:`recordings <recording>` of five :term:`time steps <time step>` each. The data
# is random, so the model learns nothing useful. Training only gives it weights that
# differ from its initial ones.

import logging
import warnings

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import optrail
from optrail.guide import graph_dump, must_fail, quiet, show

quiet()  # Hides a few known, harmless warnings.

INPUTS, UNITS = 1, 3


class SimpleLSTM(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(input_size=INPUTS, hidden_size=UNITS, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]

    def training_step(self, batch, batch_idx):
        x, y = batch
        return nn.functional.mse_loss(self(x)[:, -1], y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


torch.manual_seed(0)
inputs, targets = torch.randn(10, 5, INPUTS), torch.randn(10, UNITS)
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
torch.testing.assert_close(
    model.state_dict(), optrail.example.trained_lstm().state_dict()
)
# sphinx_gallery_end_ignore

# %%
# The later tutorials skip the training code, and get this model with these same weights
# from ``optrail.example``.
#
# What replaced export_for_training
# ---------------------------------
# Older scripts call ``export_for_training`` before ``export``. PyTorch has removed that
# function, so those scripts now fail at the import. (``must_fail`` is this guide's way
# to show an error: it checks the message, and prints it.)

with must_fail("cannot import name 'export_for_training'"):
    from torch.export import export_for_training  # noqa: F401

# %%
# Call ``torch.export.export`` once instead. It runs the model on an example input, and
# records each :term:`operator` that the model uses. Call ``eval()`` first, or layers
# such as dropout are recorded with their training behaviour.
#
# ``optrail.stage`` takes a snapshot of the exported graph, so that we can print it and
# count its operators. You do not need optrail for the export itself.

x = torch.randn(1, 5, INPUTS)  # One sequence of five steps.
exported = torch.export.export(model.eval(), (x,))

aten = optrail.stage(exported)
show(graph_dump(aten))

# %%
# Read the graph
# --------------
# The listing above is the graph that ``print(exported)`` shows, with less punctuation.
# Each line is a :term:`node`. It gives the name of a result, the result's dtype and
# shape, and the operator that computes it. For example, ``f32[1, 5, 3]`` is a
# ``float32`` tensor of shape (1, 5, 3). The operators come from :term:`ATen`, PyTorch's
# operator library, so we call this the *ATen graph*.
#
# ``zeros`` and ``zeros_1``
#     The LSTM's initial :term:`state`: the hidden state *h* and the cell state *c*.
#     They are zeros because ``forward`` passes no state to the layer.
#
# ``lstm``
#     The whole layer, for all five time steps. In ``aten.lstm.input``, ``input`` names
#     the :term:`overload`: the form of the operator that takes an ordinary tensor, not
#     a packed sequence. Its arguments are the sequence, the two states, and the
#     weights, whose names start with ``p_`` for "parameter". The last six arguments are
#     the layer's settings: it has biases, has one layer, has no dropout, is not
#     training, is not bidirectional, and takes the batch axis first.
#
# ``getitem``, three times
#     Python's indexing, as in ``lstm[0]``, which is not an ATen operator. The LSTM has
#     three results, and these nodes select them: the output sequence, the final *h* and
#     the final *c*.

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
# So the ATen graph does have an LSTM operator. But this graph is only the first of four
# :term:`stages <stage>`, and a device runs only the last stage.
#
# Export the instance that you trained
# ------------------------------------
# It is easy to train ``model``, and then write ``export(SimpleLSTM(), ...)``. That
# exports a new instance with new random weights. Its graph has the same operators, so
# it looks right, but its outputs are wrong:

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
# PyTorch gives no warning of this mistake, so compare every export's outputs with the
# model's, as the code above does. In :doc:`the next tutorial <2_decompose>`,
# ``aten.lstm.input`` disappears from the graph.
