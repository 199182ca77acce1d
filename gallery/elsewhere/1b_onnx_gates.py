"""
ONNX reorders the gates
=======================

If you copy an LSTM's weights between PyTorch and ONNX by hand, the shapes match but the
outputs are wrong. This page shows the conversion that you need. ``torch.onnx.export``
makes this conversion for you, so you need it only when you move weights yourself.

An LSTM's weight matrix is four blocks of rows, one for each :term:`gate`. **PyTorch
orders the blocks as input, forget, cell, output. ONNX orders them as input, output,
forget, cell.** So to go from PyTorch to ONNX, take PyTorch's blocks in the order 0, 3,
1, 2. ONNX's bias ``B`` is PyTorch's two bias vectors joined end to end, not their sum.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "onnxruntime"]
# sphinx_gallery_thumbnail_flow = ["i, f, g, o", "i, o, f, g"]

# %%
# .. _where-each-block-goes:
#
# Convert the weights
# -------------------
#
# :doc:`ONNX's LSTM node <1_onnx>` takes three tensors of weights after its input
# sequence. ``W`` comes from PyTorch's ``weight_ih``, ``R`` from ``weight_hh``, and
# ``B`` from ``bias_ih`` and ``bias_hh``. The function ``for_onnx`` below builds all
# three for one layer.
#
# A *bidirectional* layer also reads the sequence backwards, with a second set of
# weights whose PyTorch names end in ``_reverse``. ONNX stacks the two sets along the
# first axis, with the forward weights at index 0 and the backward weights at index 1.

import onnxscript.optimizer
import torch

from optrail.guide import quiet

quiet()
torch.manual_seed(0)
lstm = torch.nn.LSTM(4, 3, num_layers=2, bidirectional=True).eval()
x = torch.randn(5, 2, lstm.input_size)  # steps, batch, features


def for_onnx(lstm, layer, order=(0, 3, 1, 2)):
    def reordered(name):
        ways = ["", "_reverse"] if lstm.bidirectional else [""]
        weights = torch.stack([getattr(lstm, f"{name}_l{layer}{way}") for way in ways])
        gates = weights.detach().chunk(4, dim=1)
        return torch.cat([gates[index] for index in order], dim=1)

    B = torch.cat([reordered("bias_ih"), reordered("bias_hh")], dim=1)
    return reordered("weight_ih"), reordered("weight_hh"), B


# %%
# To check ``for_onnx``, we compare its results with the weights that PyTorch's exporter
# stores. The exporter stores a small tensor already reordered. But it stores a large
# tensor in PyTorch's order, and adds ``Slice`` and ``Concat`` nodes to reorder it. So
# we first run the ONNX Script optimiser, which replaces any such nodes with their
# results.

program = torch.onnx.export(lstm, (x,), dynamo=True, verbose=False)
onnxscript.optimizer.optimize(
    program.model, input_size_limit=2**31, output_size_limit=2**31
)
nodes = [node for node in program.model.graph if node.op_type == "LSTM"]

for layer, node in enumerate(nodes):
    pairs = zip("WRB", for_onnx(lstm, layer), node.inputs[1:4], strict=True)
    for name, ours, stored in pairs:
        same = torch.equal(ours, torch.tensor(stored.const_value.numpy()))
        print(f"layer {layer}, {name} {stored.shape}: equal is {same}")
        # sphinx_gallery_start_ignore
        assert same
        # sphinx_gallery_end_ignore

# sphinx_gallery_start_ignore
assert [n.attributes["direction"].value for n in nodes] == ["bidirectional"] * 2
y, (h, c) = lstm(x)
torch.testing.assert_close(tuple(program(x)), (y, h, c), atol=1e-6, rtol=0)
program.release()  # Or the next call would run these weights again.
# sphinx_gallery_end_ignore

# %%
# Each of the two layers became one ``LSTM`` node, and all its weights equal ours
# exactly.
#
# The wrong order runs too
# ------------------------
# What happens if you forget to reorder the blocks? The code below overwrites the first
# layer's weights with blocks in PyTorch's order. Then it checks the file, and runs it.

import onnx
import onnx_ir

unordered = for_onnx(lstm, 0, order=(0, 1, 2, 3))
for stored, weights in zip(nodes[0].inputs[1:4], unordered, strict=True):
    stored.const_value = onnx_ir.tensor(weights.numpy(), name=stored.name)

onnx.checker.check_model(program.model_proto, full_check=True)
error = (program(x)[0] - lstm(x)[0]).abs().max()
print(f"largest difference from PyTorch: {error:.2f}")

# sphinx_gallery_start_ignore
assert error > 0.01
# sphinx_gallery_end_ignore

# %%
# The shapes are still right, so ONNX's checker accepts the file, and ONNX Runtime runs
# it without an error. Only the comparison with PyTorch shows that the output is wrong.
