"""
Edge: the same graph, fit for a device
======================================

You will convert the LSTM to ExecuTorch's :term:`Edge` dialect, and see which operators
that renames, removes and adds, and why.
"""

# sphinx_gallery_thumbnail_flow = ["view", "view_copy"]

# %%
# Convert it
# ----------
# ``to_edge`` decomposes the graph, as in :doc:`the last tutorial <2_decompose>`. Then
# it checks that the operators are Core ATen and that their dtypes are allowed, and
# makes a few changes of its own.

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
# The five time steps are still there, and each node is now named after its operator.
# The real differences are easier to see in a table.
#
# What changed
# ------------

show(edge_changes(core, edge))
print(f"{len(core.calls)} nodes before, {len(edge.calls)} after")
# sphinx_gallery_start_ignore
changes = edge_changes(core, edge)
kinds = [row[0] for row in changes.rows]
assert kinds == ["renamed"] * 6 + ["removed"]
assert changes.rows[-1][1:3] == ("`slice.Tensor`", 2)
# sphinx_gallery_end_ignore

# %%
# **Renamed: a view becomes a copy.** In PyTorch, ``permute`` or ``slice`` returns a
# view, a tensor that shares memory with its input. ExecuTorch plans ahead where each
# tensor lives and when that place can be reused, which is simpler if no two share
# memory. So each view operator gives way to its ``_copy`` twin. This is why a kernel
# list has ``permute_copy`` and no ``permute``.
#
# **Removed: it changed nothing.** The decomposition slices each initial state to get
# the part for the first layer. With one layer that is the whole tensor, so both slices
# go.
#
# When Edge adds an operator
# --------------------------
# The LSTM gains no node, because all its tensors are ``float32``. This model mixes
# dtypes.


class Scale(torch.nn.Module):
    def forward(self, counts, gain):
        return (counts * gain).half()


mixed = torch.export.export(Scale(), (torch.ones(3, dtype=torch.int32), torch.ones(3)))
mixed_edge = optrail.stage(exir.to_edge(mixed))
changes = edge_changes(optrail.stage(mixed.run_decompositions()), mixed_edge)
show(graph_dump(mixed_edge), changes)
# sphinx_gallery_start_ignore
assert {row[0] for row in changes.rows} >= {"renamed", "added"}
assert mixed_edge.counts["dim_order_ops::_to_dim_order_copy.default"] == 2
# sphinx_gallery_end_ignore

# %%
# **Added: a cast made explicit.** PyTorch silently turns the integers into floats
# before it multiplies. Edge writes that cast into the graph, so that the kernel gets
# two tensors of one dtype.
#
# **Renamed: layout made explicit.** The cast that we wrote, ``.half()``, is now an
# operator of ExecuTorch's own. It states the order of the dimensions in memory, where
# PyTorch would use strides. You will meet these ``dim_order_ops`` in any model that
# casts or clones. The removed node only checked a dtype that export already knew.
#
# One stage remains: :doc:`writing the file <4_pte>`.
