"""
Why two lists for one model differ
==================================

**A list of operators means something only with its decomposition table, its inputs and
its way of capture.** Our GPT-2 has 18 of the 26 operators in a published list for
GPT-2. Change those three things, and it has all 26.

You will account for every entry of that list.
"""

# sphinx_gallery_thumbnail_flow = ["18 of 26", "26 of 26"]

# %%
# The published list
# ------------------
#
# When the ONNX Script project began to translate ATen, it kept a
# `list of some 400 operators <https://github.com/microsoft/onnxscript/issues/258>`__
# and marked those that GPT-2 used. It names operators without their overloads.

import torch

import optrail.example
from optrail.guide import quiet

quiet()
PUBLISHED = {
    "add", "addmm", "amax", "arange", "bmm", "clone", "detach", "div", "embedding",
    "exp", "expand", "full", "mul", "native_layer_norm", "permute", "pow", "rsub",
    "slice", "split", "sub", "sum", "tanh", "transpose", "unsqueeze", "view", "where",
}  # fmt: skip


def compare(graph):
    names = (str(node.target).split(".") for node in graph.nodes)
    ours = {name[1] for name in names if name[0] == "aten"}
    print(f"{len(ours & PUBLISHED)} of the {len(PUBLISHED)} published operators")
    print("Only theirs:", ", ".join(sorted(PUBLISHED - ours)) or "none")
    print("Only ours:", ", ".join(sorted(ours - PUBLISHED)))
    return PUBLISHED - ours, ours - PUBLISHED


gpt2, (tokens,) = optrail.example.small_gpt2()
exported = torch.export.export(gpt2, (tokens,))
theirs, ours = compare(exported.run_decompositions().graph)

# sphinx_gallery_start_ignore
assert (len(PUBLISHED), len(theirs)) == (26, 8)
assert ours == {"_softmax", "mm", "split_with_sizes"}
# sphinx_gallery_end_ignore

# %%
# Change the table
# ----------------
#
# Most of the eight look familiar. ``amax``, ``sub``, ``exp`` and ``sum`` are the pieces
# of a softmax. ``transpose`` and ``split`` are operators that today's default table
# turns into ``permute`` and ``split_with_sizes``. So
# :doc:`edit the table <4b_decomposition_table>`: split the first and keep the other
# two.

from torch._decomp import get_decompositions

aten = torch.ops.aten
table = torch.export.default_decompositions()
table.update(get_decompositions([aten._softmax]))
del table[aten.transpose.int], table[aten.split.Tensor]
theirs, ours = compare(exported.run_decompositions(table).graph)

# sphinx_gallery_start_ignore
assert (theirs, ours) == ({"detach", "rsub"}, {"mm"})
# sphinx_gallery_end_ignore

# %%
# Now we meet 24. Our one extra, ``mm``, is the last projection onto the vocabulary,
# which has no bias. No table will supply the other two, for they have other causes.
#
# Change the inputs
# -----------------
#
# A graph records one path through the Python code. We gave GPT-2 no padding mask, so
# the line that applies one never ran. Give it one, and keep ``rsub``, the "reversed"
# subtraction that its ``1.0 - mask`` calls.

mask = torch.tensor([[1.0, 1.0, 1.0, 1.0, 0.0, 0.0]])
del table[aten.rsub.Scalar]
masked = torch.export.export(gpt2, (tokens, mask)).run_decompositions(table)
theirs, ours = compare(masked.graph)

# sphinx_gallery_start_ignore
assert theirs == {"detach"}
# sphinx_gallery_end_ignore

# %%
# That makes 25. Export each way in which you will call the model, and take the union.
#
# Change the capture
# ------------------
#
# The last one, ``detach``, computes nothing. Autograd calls it when it saves a result
# for the backward pass, so it belongs to a real run and not to an exported graph.
# ``make_fx`` gives the graph of a real run: it calls any function, records the
# operators, and takes a decomposition table too.

from torch.fx.experimental.proxy_tensor import make_fx

del table[aten.detach.default]
record = make_fx(gpt2, dict(table.items()))
theirs, ours = compare(record(tokens, mask).graph)

# sphinx_gallery_start_ignore
assert (theirs, ours) == (set(), {"mm"})
with torch.no_grad():
    assert "aten.detach" not in str(record(tokens, mask).graph)
# sphinx_gallery_end_ignore

# %%
# All 26. The published list and our first one describe the same network.
