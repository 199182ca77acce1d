"""
ONNX reorders the gates
=======================

**ONNX stores the gates as input, output, forget, cell.** PyTorch's order is input,
forget, cell, output, so its blocks 0, 1, 2, 3 become 0, 3, 1, 2. The bias ``B`` is
PyTorch's two biases end to end, not their sum.

You will read that order from a file, and see what happens if you ignore it.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "onnxruntime"]
# sphinx_gallery_thumbnail_flow = ["i, f, g, o", "i, o, f, g"]

# %%
# Convert the weights
# -------------------
#
# The exporter does this for you. You need it when you move weights between the two
# formats by hand. ``W``, ``R`` and ``B`` are inputs 1 to 3 of
# :doc:`the LSTM node <1_onnx>`.

import torch

import optrail.example
from optrail.guide import quiet

quiet()
model, (x,) = optrail.example.build()
program = torch.onnx.export(model, (x,), dynamo=True, verbose=False)
(node,) = (node for node in program.model.graph if node.op_type == "LSTM")


def for_onnx(lstm, order=(0, 3, 1, 2)):
    def reordered(parameter):
        gates = parameter.detach().chunk(4)
        return torch.cat([gates[index] for index in order])[None]

    biases = reordered(lstm.bias_ih_l0), reordered(lstm.bias_hh_l0)
    W, R = reordered(lstm.weight_ih_l0), reordered(lstm.weight_hh_l0)
    return W, R, torch.cat(biases, dim=1)


for name, ours, stored in zip(
    "WRB", for_onnx(model.lstm), node.inputs[1:4], strict=True
):
    same = torch.equal(ours, torch.tensor(stored.const_value.numpy()))
    print(f"{name} equals the file's: {same}")
    # sphinx_gallery_start_ignore
    assert same
    # sphinx_gallery_end_ignore

# %%
# Where each block goes
# ---------------------
#
# The order need not be taken on trust. For this table, the file's tensors were cut into
# one block a gate, and each was looked for among all of PyTorch's.

# sphinx_gallery_start_ignore
from optrail.guide import Table, gate_label, show

GATES = ["input", "forget", "cell", "output"]


def origins(value, lstm, direction=0):
    """For each gate-sized block in the file, the parameter and gate that it equals."""
    blocks = {
        (name, gate): block
        for name, parameter in lstm.named_parameters()
        for gate, block in zip(GATES, parameter.chunk(4), strict=True)
    }
    found = []
    stored = torch.tensor(value.const_value.numpy())
    for piece in stored[direction].split(lstm.hidden_size):
        # Unpacking fails unless there is exactly one match.
        (match,) = (key for key, block in blocks.items() if torch.equal(piece, block))
        found.append(match)
    return found


layout = {name: origins(node.inputs[i], model.lstm) for i, name in enumerate("WRB", 1)}
rows = [
    (f"`{name}[0, {3 * i}:{3 * i + 3}]`", f"`{parameter}`", gate_label(gate))
    for name, found in layout.items()
    for i, (parameter, gate) in enumerate(found)
]
show(Table(["In ONNX", "In PyTorch", "Gate"], rows))

order = ["input", "output", "forget", "cell"]
assert layout["W"] == [("weight_ih_l0", gate) for gate in order]
assert layout["R"] == [("weight_hh_l0", gate) for gate in order]
assert layout["B"] == [(b, g) for b in ("bias_ih_l0", "bias_hh_l0") for g in order]
# sphinx_gallery_end_ignore

# %%
# Every block is an exact copy, in a new place. ``B`` has the four input biases, then
# the four hidden ones, each four in the ONNX order.
#
# The wrong order runs too
# ------------------------
#
# Now make the mistake: copy the weights across in PyTorch's order.

import onnx
import onnx_ir

unordered = for_onnx(model.lstm, order=(0, 1, 2, 3))
for stored, weights in zip(node.inputs[1:4], unordered, strict=True):
    stored.const_value = onnx_ir.tensor(weights.numpy(), name=stored.name)

onnx.checker.check_model(program.model_proto, full_check=True)
error = (program(x)[0] - model(x)).abs().max()
print(f"largest difference from eager: {error:.2f}")

# sphinx_gallery_start_ignore
assert error > 0.01
# sphinx_gallery_end_ignore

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

torch.manual_seed(0)
deep = torch.nn.LSTM(4, 3, num_layers=2, bidirectional=True).eval()
args = torch.randn(5, 2, 4), (torch.randn(4, 2, 3), torch.randn(4, 2, 3))
both = torch.onnx.export(deep, args, dynamo=True, verbose=False)

# sphinx_gallery_start_ignore
layers = [node for node in both.model.graph if node.op_type == "LSTM"]
rows = []
for i, node in enumerate(layers):
    assert node.attributes["direction"].value == "bidirectional"
    for direction, suffix in enumerate(["", "_reverse"]):
        found = origins(node.inputs[1], deep, direction)
        assert found == [(f"weight_ih_l{i}{suffix}", gate) for gate in order]
        rows.append((i, f"`W[{direction}]`", f"`{found[0][0]}`"))
show(Table(["LSTM node", "In ONNX", "In PyTorch"], rows))
assert len(layers) == 2
# sphinx_gallery_end_ignore
y, (h, c) = deep(*args)
for name, actual, expected in zip("yhc", both(*args), (y, h, c), strict=True):
    print(f"{name}: largest difference {(actual - expected).abs().max():.0e}")
    # sphinx_gallery_start_ignore
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=0)
    # sphinx_gallery_end_ignore

# %%
# There is one node a layer. The second direction adds no node: it is index 1 on the
# first axis of the weights, with the same gate order. The output sequence ``y`` and the
# final states ``h`` and ``c`` all match eager.
