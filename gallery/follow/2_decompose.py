"""
Decompose: where the LSTM goes
==============================

You will watch ``aten.lstm.input`` turn into simpler operators, find each LSTM equation
among them, and see why ExecuTorch cannot keep the layer whole.
"""

# sphinx_gallery_thumbnail_flow = ["aten.lstm.input", "addmm, sigmoid, tanh"]

# %%
# One call becomes many
# ---------------------
# A :term:`decomposition` rewrites an operator in terms of others.
# ``run_decompositions()`` applies PyTorch's standard ones, which aim at the small
# :term:`Core ATen` set. ExecuTorch does this for you as its first step; here we call it
# ourselves, to look at the result.

import torch
from torch import nn

import optrail
from optrail import guide
from optrail.guide import must_fail, show

guide.quiet()

model, args = optrail.example.build()  # The trained model and a five-step input.
exported = torch.export.export(model, args)
core = optrail.stage(exported.run_decompositions())
show(core)
# sphinx_gallery_start_ignore
assert core.name == "Core ATen"
assert not any("lstm" in name for name in core.operators)
# sphinx_gallery_end_ignore

# %%
# No operator has "lstm" in its name any more, though nearly all came from it. Five do
# arithmetic: ``addmm`` (a matrix product plus a bias), ``add``, ``mul``, ``sigmoid``
# and ``tanh``. ``full`` makes the zero states, and the rest only rearrange data.
#
# The table counts operator calls. The graph has more :term:`nodes <node>` than that,
# because a split has four results, and a ``getitem`` node picks out each one.

print(len(core.calls), "nodes, of which", core.counts["getitem"], "are getitem")
# sphinx_gallery_start_ignore
calls = sum(core.counts[name] for name in core.operators)
assert len(core.calls) == calls + core.counts["getitem"]
assert core.counts["getitem"] == 4 * core.counts["aten::split_with_sizes.default"]
# sphinx_gallery_end_ignore

# %%
# The equations, node by node
# ---------------------------
# At each time step an LSTM takes an input *x* and its states *h* and *c*. It computes
# one sum *a* and splits it into four parts, one for each gate. The gates then decide
# the new states. Below, σ is the sigmoid and ⊙ multiplies element by element.
#
# ``lstm_steps`` finds that pattern in the graph. The position of a part in the split
# tells which gate it is: 0 is input, 1 forget, 2 cell and 3 output. Each gate keeps its
# colour throughout this guide. Time steps count from 0 too, so step 1 is the second.

steps = guide.lstm_steps(core)
show(guide.equation_table(steps[1]), guide.step_diagram(steps[1]))
# sphinx_gallery_start_ignore
assert [step.time for step in steps] == [0, 1, 2, 3, 4]
# sphinx_gallery_end_ignore

# %%
# The dashed boxes come from outside the step: *h* and *c* from the step before, and the
# input's share of the sum. That share does not depend on the state, so one ``addmm``
# computes it for all steps at once, and each step takes a ``slice``.
#
# Here is the same step in the graph's own lines.

show(guide.gate_dump(core, time=1), guide.gate_dump(core))
# sphinx_gallery_start_ignore
assert core.counts["aten::addmm.default"] == len(steps) + 1
# sphinx_gallery_end_ignore

# %%
# Follow the shapes: the sum has 12 values, and each gate gets 3, one for each hidden
# unit. Note the ``permute`` too. It transposes the same weight matrix in every step.
#
# Why it happens
# --------------
# Two properties of the operator decide its fate.

for name in ("aten::lstm.input", "aten::addmm.default", "aten::sigmoid.default"):
    facts = optrail.operator_facts(name)
    print(f"{name:22} composite={facts.composite!s:6} core={facts.core}")
    # sphinx_gallery_start_ignore
    assert facts.composite == facts.decomposed == ("lstm" in name) != facts.core
    # sphinx_gallery_end_ignore

# %%
# ``aten::lstm`` is a :term:`composite operator`: even in PyTorch it is no kernel, but a
# routine that calls other operators. And it is not Core ATen, so a backend is not
# expected to implement it. The other two are Core ATen, and decomposition stops there.
#
# Time is unrolled
# ----------------
# The graph has no loop. It has one copy of the step for each step of the example input.


def decompose(layer, length):
    x = torch.zeros(1, length, 1)
    return optrail.stage(torch.export.export(layer.eval(), (x,)).run_decompositions())


nodes = {length: len(decompose(model, length).calls) for length in (2, 3)}
print(f"2 steps: {nodes[2]} nodes. 3 steps: {nodes[3]}. 5 steps: {len(core.calls)}.")
# sphinx_gallery_start_ignore
per_step = nodes[3] - nodes[2]
print(f"Each step adds {per_step} nodes.")
assert len(core.calls) == nodes[2] + 3 * per_step and per_step == len(steps[1].calls)
# sphinx_gallery_end_ignore

# %%
# So the exported model takes sequences of exactly one length, and it grows with that
# length. This :term:`unrolling` has :doc:`a price in memory <../cortex_m4/1_cost>`.
#
# Other recurrent layers
# ----------------------
# We decompose four layers over two steps, and compare their operators with the first.

layers = {
    "LSTM": nn.LSTM(1, 3, batch_first=True),
    "Bidirectional": nn.LSTM(1, 3, batch_first=True, bidirectional=True),
    "Two layers": nn.LSTM(1, 3, batch_first=True, num_layers=2),
    "GRU": nn.GRU(1, 3, batch_first=True),
}
graphs = {label: decompose(layer, 2) for label, layer in layers.items()}
# sphinx_gallery_start_ignore
rows = []
for label, graph in graphs.items():
    new = sorted(set(graph.operators) - set(graphs["LSTM"].operators))
    rows.append((label, len(graph.calls), len(guide.lstm_steps(graph)), " ".join(new)))
show(guide.Table(("Layer", "Nodes", "LSTM steps", "New operators"), rows))

assert [row[2] for row in rows] == [2, 4, 4, 0]
assert [row[3] for row in rows] == ["", "aten::flip.default", "", "aten::sub.Tensor"]
# sphinx_gallery_end_ignore

# %%
# A second direction or a second layer doubles the steps. The backward direction also
# needs ``flip``, to reverse time. A GRU has a different step, in which ``sub`` blends
# the old state with the new. None of them needs a recurrent kernel.
#
# Try to keep it whole
# --------------------
# ExecuTorch lets you name operators that it should not decompose.

from executorch import exir

config = exir.EdgeCompileConfig(preserve_ops=[torch.ops.aten.lstm.input])
kept = exir.to_edge(exported, compile_config=config)
# sphinx_gallery_start_ignore
assert "aten::lstm.input" in optrail.stage(kept).operators
# sphinx_gallery_end_ignore
with must_fail("Missing out variants: {'aten::lstm'}"):
    kept.to_executorch()

# %%
# The operator survives ``to_edge`` and fails at the last stage. The runtime calls only
# an operator's :term:`out variant`, the form that writes into memory planned ahead, and
# ``aten::lstm`` has none. Keeping an operator whole is for a :term:`delegate` that will
# take it over. Without one, let it decompose and go on to :doc:`Edge <3_edge>`.
