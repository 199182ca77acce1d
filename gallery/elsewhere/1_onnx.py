"""
ONNX keeps the LSTM whole
=========================

ExecuTorch has no LSTM operator, so it takes the layer apart. ONNX, a file format that
many runtimes read, made the opposite choice: its standard defines an ``LSTM``
operator, and every runtime that wants to run the file must implement it.

On this page you will:

* export the guide's model to ONNX and find the one node that is the LSTM;
* work out, from the numbers in the file, how ONNX orders the gates and the biases;
* check the file against PyTorch in ONNX Runtime, in one direction and in both;
* see a request for a variable sequence length go wrong twice, and then get it right.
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

import onnx
import torch
from torch import nn

import optrail.example
from optrail.guide import Table, must_fail, quiet, show

quiet()
model = optrail.example.trained_lstm().eval()
torch.manual_seed(0)
x = torch.randn(1, 5, 1)  # batch, steps, features

program = torch.onnx.export(model, (x,), dynamo=True, verbose=False)
nodes = list(program.model.graph)

rows = [(n.op_type, str(n.inputs[0].shape), str(n.outputs[0].shape)) for n in nodes]
show(Table(["Node", "Takes", "Gives"], rows))

(lstm_node,) = (node for node in nodes if node.op_type == "LSTM")
assert {node.op_type for node in nodes} == {"LSTM", "Transpose", "Reshape"}

# %%
# One node does all the arithmetic, for all five steps. The others only move axes.
# The ``LSTM`` node takes the steps first, where our model has the batch first, and its
# result has an extra axis for the direction: steps, directions, batch, hidden units.
#
# Why was the layer not unrolled, as it is in :doc:`../follow/2_decompose`? The exporter
# keeps the ATen graph that it translated, so we can look.

kept = optrail.stage(program.exported_program).counts
print([name for name in kept if "::" in name])

assert kept["aten::lstm.input"] == 1
assert torch.ops.aten.lstm.input in torch.export.default_decompositions()

# %%
# ``aten::lstm.input`` is still there. PyTorch has a :term:`decomposition` for it, but
# a decomposition is applied only when it is in the table that the caller passes. The
# ONNX exporter leaves out of its table every operator that it can translate directly.
#
# What the node takes
# -------------------
#
# A node's inputs are told apart by position. The operator's *schema*, its entry in the
# ONNX standard, gives each position a name.

from itertools import zip_longest

schema = onnx.defs.get_schema("LSTM", program.model.opset_imports[""])


def inputs_of(node):
    """Map the schema's input names to the node's values; None if left out."""
    return dict(zip_longest((formal.name for formal in schema.inputs), node.inputs))


inputs = inputs_of(lstm_node)
rows = [
    (f"`{name}`", "left out" if value is None else str(value.shape))
    for name, value in inputs.items()
]
show(Table(["Input", "Shape"], rows))

W, R, B = (torch.tensor(inputs[name].const_value.numpy()) for name in "WRB")
assert (W.shape, R.shape, B.shape) == ((1, 12, 1), (1, 12, 3), (1, 24))
assert inputs["sequence_lens"] is None and inputs["P"] is None

# %%
# ``X`` is the sequence. ``W`` multiplies the input and ``R`` the previous hidden
# state; each has 12 rows, which is 4 gates of 3 hidden units. ``B`` has twice as many
# entries. Their leading 1 is the number of directions. Two optional inputs are left
# out: a length for each sequence of the batch, and ``P``, the *peephole* weights that
# let the gates see the cell state, which ``nn.LSTM`` does not have.
#
# Derive the gate order
# ---------------------
#
# PyTorch stacks its gates as input, forget, cell, output. To learn what ONNX does, cut
# PyTorch's parameters into one block a gate, cut the file's tensors likewise, and see
# which block is which.

GATES = ["input", "forget", "cell", "output"]


def origins(tensor, lstm):
    """For each gate-sized block of `tensor`, the (parameter, gate) that it equals."""
    blocks = {
        (name, gate): block
        for name, parameter in lstm.named_parameters()
        for gate, block in zip(GATES, parameter.chunk(4), strict=True)
    }
    found = []
    for piece in tensor.split(lstm.hidden_size):
        # Unpacking fails unless there is exactly one match.
        (match,) = (key for key, block in blocks.items() if torch.equal(piece, block))
        found.append(match)
    return found


layout = {
    name: origins(tensor[0], model.lstm)
    for name, tensor in {"W": W, "R": R, "B": B}.items()
}
rows = [
    (f"`{name}[0, {3 * i}:{3 * i + 3}]`", f"`{parameter}`", gate)
    for name, found in layout.items()
    for i, (parameter, gate) in enumerate(found)
]
show(Table(["In ONNX", "In PyTorch", "Gate"], rows))

order = ["input", "output", "forget", "cell"]
assert layout["W"] == [("weight_ih_l0", gate) for gate in order]
assert layout["R"] == [("weight_hh_l0", gate) for gate in order]
assert layout["B"] == [
    (b, gate) for b in ("bias_ih_l0", "bias_hh_l0") for gate in order
]

# %%
# Every block is an exact copy, in a new place. **ONNX orders the gates input, output,
# forget, cell**, so PyTorch's blocks 0, 1, 2, 3 are stored as 0, 3, 1, 2. ``B`` is
# **the two biases end to end**, not their sum: the four input biases, then the four
# hidden ones, each four in the ONNX order.
#
# Run it
# ------
#
# ONNX Runtime has a kernel for ``LSTM``, with the loop over the steps inside it. We
# compare it with *eager* PyTorch, that is, with calling the model in the usual way.

import onnxruntime


def run(proto, *tensors):
    """Run an ONNX model and return its outputs as tensors."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised, so do not log them as well.
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    names = [argument.name for argument in session.get_inputs()]
    feed = {name: t.numpy() for name, t in zip(names, tensors, strict=True)}
    return [torch.from_numpy(output) for output in session.run(None, feed)]


def difference(actual, expected):
    assert actual.shape == expected.shape
    return (actual - expected).abs().max().item()


error = difference(run(program.model_proto, x)[0], model(x))
print(f"largest difference from eager: {error:.0e}")
assert error < 1e-6

# %%
# That is float32 rounding. Now make the mistake that awaits anyone who moves weights
# between the two formats by hand: copy them across in PyTorch's order.

import numpy as np

lstm = model.lstm
unordered = {
    inputs["W"].name: lstm.weight_ih_l0,
    inputs["R"].name: lstm.weight_hh_l0,
    inputs["B"].name: torch.cat([lstm.bias_ih_l0, lstm.bias_hh_l0]),
}
wrong = program.model_proto  # Each access builds a new copy.
for stored in wrong.graph.initializer:
    if stored.name in unordered:
        array = unordered[stored.name].detach().numpy()[np.newaxis]
        stored.CopyFrom(onnx.numpy_helper.from_array(array, stored.name))

onnx.checker.check_model(wrong, full_check=True)
error = difference(run(wrong, x)[0], model(x))
print(f"largest difference from eager: {error:.2f}")
assert error > 0.01

# %%
# The shapes are right, so the checker accepts the file and the runtime runs it. Only
# the comparison with eager shows that the answer is wrong.
#
# Two directions, two layers
# --------------------------
#
# A *bidirectional* LSTM reads the sequence forwards with one set of weights and
# backwards with another. This one also has two layers, takes its initial state as an
# argument, and returns its final state.

deep = nn.LSTM(4, 3, num_layers=2, bidirectional=True).eval()
sequence, h0, c0 = torch.randn(15, 2, 4), torch.randn(4, 2, 3), torch.randn(4, 2, 3)
both = torch.onnx.export(deep, (sequence, (h0, c0)), dynamo=True, verbose=False)

layers = [node for node in both.model.graph if node.op_type == "LSTM"]
rows = []
for i, node in enumerate(layers):
    assert node.attributes["direction"].value == "bidirectional"
    weights = torch.tensor(inputs_of(node)["W"].const_value.numpy())
    for direction, suffix in enumerate(["", "_reverse"]):
        found = origins(weights[direction], deep)
        assert found == [(f"weight_ih_l{i}{suffix}", gate) for gate in order]
        rows.append((i, f"`W[{direction}]`", f"`{found[0][0]}`"))
show(Table(["LSTM node", "In ONNX", "In PyTorch"], rows))
assert len(layers) == 2

y, (h, c) = deep(sequence, (h0, c0))
outputs = run(both.model_proto, sequence, h0, c0)
for name, actual, expected in zip("yhc", outputs, (y, h, c), strict=True):
    error = difference(actual, expected)
    print(f"{name}: largest difference from eager {error:.0e}")
    assert error < 1e-6

# %%
# There is one node a layer. The second direction adds no node: it is index 1 on the
# first axis of the weights, with the same gate order. The output sequence ``y`` and the
# final states ``h`` and ``c`` all match.
#
# The dynamic-length trap
# -----------------------
#
# Nothing in the ``LSTM`` node depends on the number of steps, so one file should serve
# sequences of any length. You ask for that with ``dynamic_shapes``. We try it on the
# usual form of a real model, an LSTM with a linear layer after it.

import warnings


class Forecaster(nn.Module):
    def __init__(self, lstm):
        super().__init__()
        self.lstm = lstm
        self.head = nn.Linear(lstm.hidden_size, 1)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


def export_any_length(model, x):
    shapes = ({1: torch.export.Dim("steps")},)  # Axis 1 of the first argument.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "_check_is_size")  # About PyTorch's own code.
        return torch.onnx.export(
            model, (x,), dynamic_shapes=shapes, dynamo=True, verbose=False
        )


def lengths(program):
    """The sequence lengths that the file declares for its input and its output."""
    graph = program.model.graph
    print(f"input {graph.inputs[0].shape}, output {graph.outputs[0].shape}")
    return str(graph.inputs[0].shape[1]), str(graph.outputs[0].shape[1])


forecaster = Forecaster(model.lstm).eval()
longer = torch.randn(1, 9, 1)

first = export_any_length(forecaster, x)
assert lengths(first) == ("5", "5")

with must_fail("Got invalid dimensions for input"):
    run(first.model_proto, longer)

# %%
# The export succeeded, and ignored the request: the file takes five steps and no other
# number.
#
# The cause is on PyTorch's side. Even when ``aten::lstm.input`` stays in the graph,
# export needs the shape of its result, and finds it by running the operator's
# decomposition on tensors that have shapes but no data. That decomposition is a Python
# ``for`` loop over the steps, and running it pins their number.
#
# The exporter knows this. When you pass ``dynamic_shapes``, it swaps in a second
# decomposition, written with ``while_loop``, that leaves the length open. But the
# operator caches the function that it used last, and we have exported an LSTM in this
# process already.

lstm_operator = torch.ops.aten.lstm.input
cached = [f.__name__ for f in lstm_operator._dispatch_cache.values() if callable(f)]
print("cached:", cached)
assert cached == ["lstm_impl"]

# %%
# ``lstm_impl`` is the ``for`` loop, so the swap had no effect. Clear the cache and try
# again. This is also what you get from the first export in a new process.

lstm_operator._dispatch_cache.clear()
second = export_any_length(forecaster, x)
assert lengths(second) == ("steps", "5")

with must_fail("Non-zero status code returned while running Reshape node"):
    run(second.model_proto, longer)

# %%
# This file is harder to catch. Its input looks right, and a test at five steps passes,
# but the output is still declared as five steps long. The exporter's swap covers only
# its first stage, the capture. Its second stage traces the graph again, with the
# ``for`` loop back in place. ONNX Runtime trusts the declared shapes when it optimises
# the linear layer, and the error comes from a ``Reshape`` that you never wrote.

assert difference(run(second.model_proto, x)[0], forecaster(x)) < 1e-6

# %%
# The recipe that works
# ---------------------
#
# Make the swap yourself, around the whole export. Clear the cache before, so that the
# swap takes effect, and after, so that later exports do not get the ``while_loop``.

from torch.export._patches import register_lstm_while_loop_decomposition

torch.ops.aten.lstm.input._dispatch_cache.clear()
try:
    with register_lstm_while_loop_decomposition():
        third = export_any_length(forecaster, x)
finally:
    torch.ops.aten.lstm.input._dispatch_cache.clear()

assert lengths(third) == ("steps", "steps")

rows = []
for steps in (1, 5, 9, 200):
    sample = torch.randn(1, steps, 1)
    error = difference(run(third.model_proto, sample)[0], forecaster(sample))
    rows.append((steps, f"{error:.0e}"))
    assert error < 1e-6
show(Table(["Steps", "Largest difference"], rows))

kinds = [node.op_type for node in third.model.graph]
assert kinds.count("LSTM") == 1 and "Loop" not in kinds

# %%
# One file now serves every length. It still holds one ``LSTM`` node and no loop: the
# ``while_loop`` served only to work out shapes.
#
# ``_dispatch_cache`` and ``_patches`` are private to PyTorch and may move. Whatever
# the version, read the declared shapes of the *outputs*, and run the file at a length
# that you did not export with.
#
# The price of a named operator
# -----------------------------
#
# A named operator covers what its definition foresaw and nothing else. ``nn.LSTM`` can
# shrink its hidden state after each step, with ``proj_size``. ONNX's ``LSTM`` has no
# input for those weights.

projected = nn.LSTM(1, 3, proj_size=2, batch_first=True).eval()
broken = torch.onnx.export(projected, (x,), dynamo=True, verbose=False)

with must_fail("Input initial_c must have shape"):
    run(broken.model_proto, x)

# %%
# Again the export succeeds and the file does not run. A decomposition has no such
# limit, since a projection is only one more matrix product.
#
# What to remember
# ----------------
#
# * ONNX stores one ``LSTM`` node a layer, whatever the length or the direction, and
#   leaves the loop to the runtime's kernel.
# * Its gates run input, output, forget, cell, and ``B`` holds both biases end to end.
# * An export that succeeds proves little. Run the file and compare it with eager.
#
# :doc:`The next page <2_torch_mlir>` hands this node to a compiler with no LSTM kernel.
