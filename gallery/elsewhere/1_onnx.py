"""
ONNX keeps the LSTM whole
=========================

**An ONNX file holds one node for each LSTM layer**, whatever the length of the
sequence. ONNX, a file format that many runtimes read, made the opposite choice to
ExecuTorch: its standard defines an ``LSTM`` operator, and every runtime that wants to
run the file must implement it.

You will export the guide's model, find that node, run it, and meet its limit.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "onnxruntime"]
# sphinx_gallery_thumbnail_flow = ["nn.LSTM", "one ONNX node"]

# %%
# One node for the whole sequence
# -------------------------------
#
# ``torch.onnx.export`` starts with the same ``torch.export`` as ExecuTorch does, and
# then translates each ATen operator. Given no file name, it writes nothing and returns
# the result.

import torch

import optrail.example
from optrail.guide import must_fail, quiet

quiet()
model, (x,) = optrail.example.build()  # x is batch, steps, features
program = torch.onnx.export(model, (x,), dynamo=True, verbose=False)

for node in program.model.graph:
    print(f"{node.op_type:9} {node.inputs[0].shape} -> {node.outputs[0].shape}")

# sphinx_gallery_start_ignore
(lstm_node,) = (node for node in program.model.graph if node.op_type == "LSTM")
assert {n.op_type for n in program.model.graph} == {"LSTM", "Transpose", "Reshape"}
# sphinx_gallery_end_ignore

# %%
# One node does all the arithmetic, for all five steps. The others only move axes.
# The ``LSTM`` node takes the steps first, where our model has the batch first, and its
# result has an extra axis for the direction: steps, directions, batch, hidden units.
#
# Why was the layer not unrolled, as it is in :doc:`../follow/2_decompose`? The exporter
# keeps the ATen graph that it translated, so we can look.

for node in program.exported_program.graph.nodes:
    if str(node.target).startswith("aten."):
        print(node.target)

# sphinx_gallery_start_ignore
assert optrail.stage(program.exported_program).counts["aten::lstm.input"] == 1
assert torch.ops.aten.lstm.input in torch.export.default_decompositions()
# sphinx_gallery_end_ignore

# %%
# ``aten.lstm.input`` is still there. PyTorch has a :term:`decomposition` for it, but
# a decomposition is applied only when it is in the table that the caller passes. The
# ONNX exporter leaves out of its table every operator that it can translate directly.
#
# What the node takes
# -------------------
#
# A node's inputs are told apart by position. The operator's *schema*, its entry in the
# ONNX standard, gives each position a name.

# sphinx_gallery_start_ignore
from itertools import zip_longest

import onnx

from optrail.guide import Table, show

schema = onnx.defs.get_schema("LSTM", program.model.opset_imports[""])
inputs = dict(zip_longest((formal.name for formal in schema.inputs), lstm_node.inputs))
rows = [
    (f"`{name}`", "left out" if value is None else str(value.shape))
    for name, value in inputs.items()
]
show(Table(["Input", "Shape"], rows))

shapes = [inputs[name].const_value.numpy().shape for name in "WRB"]
assert shapes == [(1, 12, 1), (1, 12, 3), (1, 24)]
assert inputs["sequence_lens"] is None and inputs["P"] is None
# sphinx_gallery_end_ignore

# %%
# ``X`` is the sequence. ``W`` multiplies the input and ``R`` the previous hidden
# state; each has 12 rows, which is 4 gates of 3 hidden units. ``B`` has twice as many
# entries. Their leading 1 is the number of directions. Two optional inputs are left
# out: a length for each sequence of the batch, and ``P``, the *peephole* weights that
# let the gates see the cell state, which ``nn.LSTM`` does not have.
#
# Run it
# ------
#
# ONNX Runtime has a kernel for ``LSTM``, with the loop over the steps inside it, and
# calling the exported program runs it there. We compare it with *eager* PyTorch, that
# is, with calling the model in the usual way.

(y,) = program(x)
print(f"largest difference from eager: {(y - model(x)).abs().max():.0e}")

# sphinx_gallery_start_ignore
torch.testing.assert_close(y, model(x), atol=1e-6, rtol=0)
# sphinx_gallery_end_ignore

# %%
# That is float32 rounding.
#
# The price of a named operator
# -----------------------------
#
# A named operator covers what its definition foresaw and nothing else. ``nn.LSTM`` can
# shrink its hidden state after each step, with ``proj_size``. ONNX's ``LSTM`` has no
# input for those weights.

import onnxruntime

projected = torch.nn.LSTM(1, 3, proj_size=2, batch_first=True).eval()
broken = torch.onnx.export(projected, (x,), dynamo=True, verbose=False)

options = onnxruntime.SessionOptions()
options.log_severity_level = 4  # Errors are raised, so do not log them as well.
session = onnxruntime.InferenceSession(broken.model_proto.SerializeToString(), options)

with must_fail("Input initial_c must have shape"):
    session.run(None, {"input": x.numpy()})

# %%
# The export succeeds and the file does not run. A decomposition has no such limit,
# since a projection is only one more matrix product.
#
# What to remember
# ----------------
#
# ONNX leaves the loop to the runtime's kernel. An export that succeeds proves little,
# so run the file and compare it with eager. Two more things can go wrong in silence.
#
# .. _derive-the-gate-order:
# .. _two-directions-two-layers:
#
# The weights are not in PyTorch's order: :doc:`1b_onnx_gates`.
#
# .. _the-dynamic-length-trap:
# .. _the-recipe-that-works:
#
# A request for a variable length is ignored: :doc:`1c_onnx_length`.
