"""
What a backend must cover
=========================

A *backend* is whatever finally runs a model's graph, such as a runtime, a compiler or
the driver of an accelerator. PyTorch has thousands of :term:`operators <operator>`, so
if you are writing a backend, which ones must you implement? This page makes that list
for two models, with code that you can apply to your own.

**Export the model, decompose its graph, and implement the operators that remain.**
:term:`Decomposition <decomposition>` rewrites the graph with :term:`Core ATen`, the
subset of operators that PyTorch asks backends to implement. A small GPT-2 language
model and a small LSTM together need only 24 operators.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript"]
# sphinx_gallery_thumbnail_flow = ["GPT-2 and LSTM", "ATen graph", "operator list"]

# %%
# .. _two-models:
#
# Get an ATen graph
# -----------------
#
# ``torch.export.export`` records a model as a graph of operators from :term:`ATen`,
# PyTorch's operator library. Which operators appear depends on the model's structure,
# not on its size or its training. So a narrow GPT-2 with random weights serves as well
# as the real one.
#
# An operator can have several :term:`overloads <overload>`, such as ``add.Tensor`` and
# ``add.Scalar``. A backend has to implement each overload separately, so the function
# ``operators`` below counts them separately.

import textwrap
from collections import Counter

import torch

import optrail.example
from optrail.guide import Table, quiet, show

quiet()


def operators(program):
    """Count the calls in any exported program, branches included."""
    return Counter(
        f"{node.target.namespace}::{node.target.__name__}"
        for module in program.graph_module.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
    )


exported = {
    "GPT-2": torch.export.export(*optrail.example.small_gpt2()),
    "LSTM": torch.export.export(*optrail.example.build()),
}
for name, program in exported.items():
    print(textwrap.fill(f"{name}: {', '.join(sorted(operators(program)))}"), end="\n\n")

# sphinx_gallery_start_ignore
for name in "aten::linear.default", "aten::softmax.int", "aten::lstm.input":
    assert name in operators(exported["GPT-2"]) + operators(exported["LSTM"])
    facts = optrail.operator_facts(name)
    assert facts.onnx and not facts.core and "portable" not in facts.lists
# sphinx_gallery_end_ignore

# %%
# These first graphs are close to the models' source code: they have ``linear``,
# ``softmax`` and ``lstm``. The ONNX exporter translates those three operators directly.
# But they are not in Core ATen, so a backend does not have to implement them.
#
# .. _who-covers-them:
#
# Decompose to Core ATen
# ----------------------
#
# ``run_decompositions`` rewrites such operators with Core ATen ones. The table lists
# every operator that remains, which is the list that a backend must cover. The *GPT-2*
# and *LSTM* columns say how often each model uses the operator. The last two columns
# show two existing backends: whether the ONNX exporter can translate the operator, and
# whether ExecuTorch's :term:`portable kernels` include it.

gpt2, lstm = core = [operators(p.run_decompositions()) for p in exported.values()]
needed = {name: optrail.operator_facts(name) for name in sorted(gpt2 + lstm)}
rows = [
    (f"`{name[6:]}`", gpt2[name], lstm[name], facts.onnx, "portable" in facts.lists)
    for name, facts in needed.items()
]
title = f"{len(needed)} operators, {sum(f.core for f in needed.values())} in Core ATen"
show(Table(["Operator", "GPT-2", "LSTM", "ONNX", "Portable"], rows, title=title))

# sphinx_gallery_start_ignore
assert all(facts.core and "portable" in facts.lists for facts in needed.values())
assert [name for name in needed if not needed[name].onnx] == ["aten::squeeze.dims"]
assert len(needed) == 24 and len(lstm & gpt2) > len(lstm) / 2
only_in_lstm = {name.removeprefix("aten::") for name in lstm if name not in gpt2}
assert only_in_lstm == {"cat.default", "sigmoid.default", "squeeze.dims"}
# sphinx_gallery_end_ignore

# %%
# GPT-2 uses most of the LSTM's operators. A backend that runs GPT-2 needs only three
# more to run the LSTM: ``cat``, ``sigmoid`` and ``squeeze``.
#
# Being in Core ATen does not guarantee that a given backend has an operator. The ONNX
# exporter cannot translate ``squeeze.dims``, for example. That does no harm here,
# because :doc:`the exporter keeps the LSTM whole <1_onnx>` and so never meets that
# operator. ExecuTorch has gaps too, and the :doc:`catalogue </catalogue>` lists the
# Core ATen operators that have no portable kernel.
#
# Check it against the file
# -------------------------
#
# Does the Core ATen list predict what a real backend runs? ExecuTorch's :term:`.pte`
# file uses the :term:`out variant` of each operator, such as ``add.out`` for
# ``add.Tensor``. So we predict each model's out variants from the table, make its file,
# and print the differences.

from executorch.exir import to_edge

for (name, program), counts in zip(exported.items(), core, strict=True):
    called = set(optrail.read_pte(to_edge(program).to_executorch().buffer).operators)
    predicted = {needed[operator].out_variant for operator in counts}
    print(f"{name}: {len(predicted)} predicted, {len(called)} called")
    for kernel in sorted(called ^ predicted):
        print("  not predicted:" if kernel in called else "  not called:   ", kernel)
    # sphinx_gallery_start_ignore
    assert all(kernel in optrail.kernel_list("portable") for kernel in called)
    casts = {
        f"dim_order_ops::{n}.out" for n in ("_clone_dim_order", "_to_dim_order_copy")
    }
    changes = {"LSTM": {"aten::view_copy.out"}, "GPT-2": {"aten::clone.out", *casts}}
    assert called ^ predicted == changes[name]
    # sphinx_gallery_end_ignore

# %%
# The prediction is close but not exact, because ExecuTorch goes on rewriting the graph
# as it :term:`lowers <lowering>` it to a file:
#
# - GPT-2's ``clone`` is replaced with ExecuTorch's own version, ``_clone_dim_order``.
# - GPT-2 gains a cast, ``_to_dim_order_copy``. Its activation function adds the integer
#   ``1`` to a float tensor, and the cast converts that integer to a float.
# - The LSTM's ``view`` operators only give the same bytes a new shape, so they need no
#   :term:`kernel`.
#
# So use the Core ATen list to plan a backend, and use the file's own list to choose the
# kernels for a build. Even a kernel that exists can reject a particular dtype or shape,
# so :doc:`run your model </inspect>` as well.
#
# .. _the-table-changes-the-answer:
# .. _compare-with-a-published-list:
# .. _the-inputs-change-it-too:
# .. _record-a-run-instead:
# .. _when-export-refuses-and-for-training:
#
# The next pages explain
# :doc:`why two lists for one model can differ <4b_decomposition_table>`, and
# :doc:`how to list the operators of code that will not export <4d_recording>`.
