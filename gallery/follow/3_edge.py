"""
Edge: the same graph, fit for a device
======================================

A model passes through four :term:`stages <stage>` on its way to a device. The third is
:term:`Edge`, ExecuTorch's own form of the graph. Edge renames some
:term:`operators <operator>`, which is one reason why the names in ``functions.yaml``
differ from those that you exported. This tutorial shows which operators Edge renames,
removes and adds, and why. It continues with the small LSTM that
:doc:`the previous tutorial <2_decompose>` rewrote as simpler operators.
"""

# sphinx_gallery_thumbnail_flow = ["view", "view_copy"]

# %%
# Convert it
# ----------
# ``to_edge`` takes an exported program and does three things. It
# :term:`decomposes <decomposition>` the graph into simpler operators. It checks that
# each of those is in :term:`Core ATen` and has dtypes that ExecuTorch allows. And it
# makes the few changes that this page is about. The result looks much like the Core
# ATen graph, with longer names for the nodes. Look for the operators whose names end in
# ``_copy``:

import torch

import optrail
from optrail.guide import edge_changes, graph_dump, quiet, show

quiet()

from executorch import exir

model, args = optrail.example.build()
exported = torch.export.export(model, args)
core = optrail.stage(exported.run_decompositions())
edge = optrail.stage(exir.to_edge(exported))
show(graph_dump(edge))
# sphinx_gallery_start_ignore
assert len(optrail.guide.lstm_steps(edge)) == 5
# sphinx_gallery_end_ignore

# %%
# What changed
# ------------
# The table compares the Core ATen graph with the Edge graph. *Calls* is the number of
# :term:`nodes <node>` that each change affected.

show(edge_changes(core, edge))
print(f"{len(core.calls)} nodes before, {len(edge.calls)} after")
# sphinx_gallery_start_ignore
changes = edge_changes(core, edge)
kinds = [row[0] for row in changes.rows]
assert kinds == ["renamed"] * 6 + ["removed"]
assert changes.rows[-1][1:3] == ("`slice.Tensor`", 2)
# sphinx_gallery_end_ignore

# %%
# **Renamed: each view became a copy.** In PyTorch, operators such as ``permute`` and
# ``slice`` return a :term:`view`: a tensor that shares its input's memory. ExecuTorch
# chooses every tensor's place in memory before the model runs, and that is simpler when
# no two tensors share memory. So Edge uses the forms of these operators that copy their
# data. This is why a :term:`kernel list` has ``permute_copy``, but no ``permute``.
#
# **Removed: two slices that did nothing.** An LSTM's initial states, *h* and *c*, each
# have one row for every layer, and the graph used ``slice`` to take the first layer's
# row. This LSTM has only one layer, so each of those two slices returned its whole
# input.
#
# When Edge adds an operator
# --------------------------
# Edge added no node to the LSTM, because all of the LSTM's tensors are ``float32``.
# Edge does add a node where a model mixes dtypes. The model below multiplies integers
# by floats, and then converts the product to ``float16``.


class Scale(torch.nn.Module):
    def forward(self, counts, gain):
        return (counts * gain).half()


mixed = torch.export.export(Scale(), (torch.ones(3, dtype=torch.int32), torch.ones(3)))
mixed_edge = optrail.stage(exir.to_edge(mixed))
changes = edge_changes(optrail.stage(mixed.run_decompositions()), mixed_edge)
show(graph_dump(mixed_edge), changes)
# sphinx_gallery_start_ignore
assert [row[0] for row in changes.rows] == ["renamed", "removed", "added"]
assert changes.rows[1][1] == "`_assert_tensor_metadata`"
assert mixed_edge.counts["dim_order_ops::_to_dim_order_copy.default"] == 2
# sphinx_gallery_end_ignore

# %%
# **Renamed: the cast now states its memory layout.** ``.half()`` was exported as
# ``_to_copy``, and is now ``_to_dim_order_copy``. PyTorch describes a tensor's layout
# with *strides*, which give the distance in memory between neighbours along each
# dimension. ExecuTorch uses a :term:`dim order`, which only lists the dimensions from
# outermost to innermost. Every cast and every ``clone`` becomes one of the
# ``dim_order_ops``, which take that list as an argument.
#
# **Removed: a check that cannot fail.** Export put an ``_assert_tensor_metadata`` node
# before the cast, to check the dtype of the cast's input. That dtype is already known
# from the graph, so Edge drops the check.
#
# **Added: a cast that PyTorch made silently.** To compute ``counts * gain``, PyTorch
# first converts the integers to floats. Edge writes that conversion as a node of its
# own, the first in the listing, so that the :term:`kernel` for ``mul`` gets two inputs
# of the same dtype.
#
# The next tutorial covers the last stage, :doc:`writing the .pte file <4_pte>`.
