"""
ONNX keeps the LSTM whole
=========================

ONNX is a file format for models, which many runtimes can read. This page exports a
small PyTorch LSTM to ONNX, reads the result and runs it. You need no knowledge of ONNX.

**An ONNX file holds one node for each LSTM layer**, however long the sequence is. The
ONNX standard defines an ``LSTM`` :term:`operator`, and each runtime supplies a
:term:`kernel` for it that loops over the :term:`time steps <time step>`. ExecuTorch
does the opposite: it :doc:`rewrites the layer as simpler operators </why>`.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "onnxruntime"]
# sphinx_gallery_thumbnail_flow = ["nn.LSTM", "one ONNX node"]

# %%
# One node for the whole sequence
# -------------------------------
# The model is an ``nn.LSTM`` with one input feature and three hidden units, and the
# example input has five time steps. We export the model, and print each :term:`node` of
# the ONNX graph with the shapes of its first input and its first output.

import torch

import optrail.example
from optrail.guide import must_fail, quiet

quiet()
model, (x,) = optrail.example.build()  # x is batch, steps, features
program = torch.onnx.export(model, (x,), dynamo=True, verbose=False)

for node in program.model.graph:
    print(f"{node.op_type:9} {node.inputs[0].shape} -> {node.outputs[0].shape}")

# sphinx_gallery_start_ignore
assert {n.op_type for n in program.model.graph} == {"LSTM", "Transpose", "Reshape"}
assert optrail.stage(program.exported_program).counts["aten::lstm.input"] == 1
assert torch.ops.aten.lstm.input in torch.export.default_decompositions()
# sphinx_gallery_end_ignore

# %%
# The one ``LSTM`` node computes all five time steps. The four axes of its output are
# the time steps, the directions, the batch and the hidden units. There is one direction
# here, and a bidirectional layer has two. The other nodes only rearrange axes, because
# our model puts the batch axis first, and the ``LSTM`` node puts time first.
#
# The ONNX exporter starts from ``torch.export``, as ExecuTorch does, so both begin with
# the same graph. The difference is that the ONNX exporter skips the
# :term:`decomposition` of any operator that it can translate directly into ONNX.
#
# What the node takes
# -------------------
# The ONNX standard names each input of the ``LSTM`` operator. Here are those names,
# with the shape of the tensor that our node gets for each.

import onnx

(node,) = (node for node in program.model.graph if node.op_type == "LSTM")
schema = onnx.defs.get_schema("LSTM", program.model.opset_imports[""])
given = dict(zip((each.name for each in schema.inputs), node.inputs, strict=False))
for each in schema.inputs:
    value = given.get(each.name)
    print(f"{each.name:13}", "left out" if value is None else value.shape)

# sphinx_gallery_start_ignore
shapes = [given[name].const_value.numpy().shape for name in "WRB"]
assert shapes == [(1, 12, 1), (1, 12, 3), (1, 24)]
assert given["sequence_lens"] is None and "P" not in given
# sphinx_gallery_end_ignore

# %%
# - ``X`` is the input sequence.
# - ``W`` holds the weights that multiply ``X``, and ``R`` the weights that multiply the
#   previous time step's hidden state. The first axis of each is the direction, and this
#   layer has only one. Each has 12 rows, because there are 4 :term:`gates <gate>` of 3
#   hidden units each.
# - ``B`` holds the 12 biases that go with ``W``, followed by the 12 that go with ``R``.
# - ``sequence_lens`` is for a batch whose sequences have different lengths.
# - ``initial_h`` and ``initial_c`` are the initial hidden state and cell state.
# - ``P`` holds *peephole* weights, which let the gates read the cell state. ``nn.LSTM``
#   has no peepholes.
#
# Run it
# ------
#
# Calling ``program`` runs the ONNX graph in ONNX Runtime. The output differs from that
# of ordinary, :term:`eager` PyTorch only by float32 rounding.

(y,) = program(x)
print(f"largest difference from eager: {(y - model(x)).abs().max():.0e}")

# sphinx_gallery_start_ignore
torch.testing.assert_close(y, model(x), atol=1e-6, rtol=0)
# sphinx_gallery_end_ignore

# %%
# The price of a named operator
# -----------------------------
#
# An operator for a whole layer supports only the options that its definition includes.
# For example, ``nn.LSTM`` has an option ``proj_size``, which makes the hidden state
# smaller after each time step by multiplying it by one more weight matrix. ONNX's
# ``LSTM`` has no input for that matrix. Here is what happens if you export such a
# layer:

import onnxruntime

projected = torch.nn.LSTM(1, 3, proj_size=2).eval()
sequence = torch.randn(5, 1, projected.input_size)
broken = torch.onnx.export(projected, (sequence,), dynamo=True, verbose=False)

options = onnxruntime.SessionOptions()
options.log_severity_level = 4  # Errors are raised, so do not log them as well.
session = onnxruntime.InferenceSession(broken.model_proto.SerializeToString(), options)
with must_fail("Input initial_c must have shape"):
    session.run(None, {"input": sequence.numpy()})

# %%
# .. _derive-the-gate-order:
# .. _two-directions-two-layers:
# .. _the-dynamic-length-trap:
# .. _the-recipe-that-works:
#
# The export reported no error, but it wrote a file that does not run. So always run an
# exported file, and compare its output with eager PyTorch's. The next two pages show
# two more faults that raise no error when you make the file:
# :doc:`weights in the wrong order <1b_onnx_gates>`, and
# :doc:`a sequence length that stays fixed <1c_onnx_length>`.
