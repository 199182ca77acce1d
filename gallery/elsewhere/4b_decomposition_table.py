"""
Why two lists for one model differ
==================================

You :doc:`list the operators that a model needs <4_backend_coverage>`, and someone
else's list for the same model is different. Both lists can be right. This page shows
why, with a small LSTM and a small GPT-2 language model.

**A list of operators depends on three choices: the decomposition table, the example
inputs, and the tool that captured the graph.** A :term:`decomposition` rewrites one
:term:`operator` as simpler ones. The *decomposition table* is a dictionary that says
which operators to rewrite, and gives the function that rewrites each.
"""

# sphinx_gallery_thumbnail_flow = ["one model", "three tables", "three lists"]

# %%
# Edit the table
# --------------
#
# ``run_decompositions`` takes a table as its argument, so you can fit the graph to your
# :term:`backend`. If the backend has a fast :term:`kernel` for an operator, delete that
# operator from the table, and it stays whole. If the backend lacks an operator, add a
# decomposition for it. That works even for an operator in :term:`Core ATen`, such as
# softmax, which the default table leaves alone.
#
# The code tries three tables on each model. *Default* is PyTorch's own. *Keep layers*
# leaves the LSTM, linear and layer norm operators whole. *Split softmax* is the default
# table plus a decomposition of softmax. In the result, *Calls* counts the graph's lines
# that use an operator, and *Operators* counts the different operators.

import torch
from torch._decomp import get_decompositions

import optrail.example
from optrail.guide import Table, quiet, show

quiet()
aten = torch.ops.aten
keep, default, split = (torch.export.default_decompositions() for _ in range(3))
del keep[aten.lstm.input], keep[aten.linear.default], keep[aten.layer_norm.default]
split.update(get_decompositions([aten._softmax]))


def calls(graph):
    targets = (str(node.target) for node in graph.nodes)
    return [name.removeprefix("aten.") for name in targets if name.startswith("aten.")]


models = {"LSTM": optrail.example.build(), "GPT-2": optrail.example.small_gpt2()}
tables = {"keep layers": keep, "default": default, "split softmax": split}
rows = []
for name, (model, args) in models.items():
    exported = torch.export.export(model, args)
    for label, table in tables.items():
        program = exported.run_decompositions(table)
        found = calls(program.graph)
        rows.append((f"{name}, {label}", len(found), len(set(found))))
        # sphinx_gallery_start_ignore
        torch.testing.assert_close(program.module()(*args), model(*args))
        assert ("lstm.input" in found) == (table is keep and name == "LSTM")
        assert ("_softmax.default" in found) == (table is not split and name == "GPT-2")
        # sphinx_gallery_end_ignore
show(Table(["Model and table", "Calls", "Operators"], rows))

# sphinx_gallery_start_ignore
assert rows[1][1] > 10 * rows[0][1] and rows[5][2] > rows[4][2]
# sphinx_gallery_end_ignore

# %%
# All three graphs of a model compute the same outputs. Keeping the layers makes the
# LSTM's graph more than ten times smaller, but the backend must then implement a whole
# LSTM. Splitting softmax makes GPT-2's list longer, but the new operators are simpler
# than softmax.
#
# Match a published list
# ----------------------
#
# The ONNX Script project kept a `list of some 400 operators
# <https://github.com/microsoft/onnxscript/issues/258>`__, and marked the 26 that GPT-2
# used. With the default table, our GPT-2 uses only 18 of those 26. To explain the other
# 8, we change the three choices one after another, and keep each change as we make the
# next. *Matched* counts the published operators that our graph has, and *Only theirs*
# names those that it still lacks.

from torch.fx.experimental.proxy_tensor import make_fx

PUBLISHED = {
    "add", "addmm", "amax", "arange", "bmm", "clone", "detach", "div", "embedding",
    "exp", "expand", "full", "mul", "native_layer_norm", "permute", "pow", "rsub",
    "slice", "split", "sub", "sum", "tanh", "transpose", "unsqueeze", "view", "where",
}  # fmt: skip

gpt2, (tokens,) = models["GPT-2"]
mask = torch.tensor([[1.0, 1.0, 1.0, 1.0, 0.0, 0.0]])
del split[aten.transpose.int], split[aten.split.Tensor]
del split[aten.rsub.Scalar], split[aten.detach.default]
graphs = {
    "Default": exported.run_decompositions(),
    "Table": exported.run_decompositions(split),
    "Inputs": torch.export.export(gpt2, (tokens, mask)).run_decompositions(split),
    "Capture": make_fx(gpt2, dict(split.items()))(tokens, mask),
}
rows = []
for change, program in graphs.items():
    ours = {name.partition(".")[0] for name in calls(program.graph)}
    lacking = ", ".join(sorted(PUBLISHED - ours))
    rows.append((change, len(ours & PUBLISHED), lacking or "none"))
show(Table(["Change", "Matched", "Only theirs"], rows))

# sphinx_gallery_start_ignore
assert len(PUBLISHED) == 26 and [row[1] for row in rows] == [18, 24, 25, 26]
assert [row[2] for row in rows[1:3]] == ["detach, rsub", "detach"]
assert ours - PUBLISHED == {"mm"}
with torch.no_grad():
    assert "aten.detach" not in str(
        make_fx(gpt2, dict(split.items()))(tokens, mask).graph
    )
# sphinx_gallery_end_ignore

# %%
# * **Table.** The published list comes from a graph in which softmax was split into
#   ``amax``, ``sub``, ``exp``, ``sum`` and ``div``, and in which ``transpose`` and
#   ``split`` were kept whole. A table that does the same matches 6 more operators. Our
#   table also keeps ``rsub`` and ``detach`` whole, for the next two changes.
# * **Inputs.** A graph records only the path that the example inputs take through the
#   code. Our GPT-2 computes ``1.0 - mask``, which is the operator ``rsub``, only when
#   it is given a mask that marks which tokens are padding. So export your model once
#   for each way that you call it, and combine the lists.
# * **Capture.** When a model really runs, autograd calls ``detach`` as it saves tensors
#   for computing gradients. :doc:`make_fx <4d_recording>` records a real run, so its
#   graph has ``detach``. ``torch.export`` does not record it.
#
# Our last graph has all 26 published operators, and one more: ``mm``. Our GPT-2's final
# linear layer has no bias, so it becomes the plain matrix product ``mm``, not
# ``addmm``.
