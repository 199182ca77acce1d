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
from optrail.guide import Table, must_fail, show

guide.quiet()

model, args = optrail.example.build()  # The trained model and a five-step input.
exported = torch.export.export(model, args)
core = optrail.stage(exported.run_decompositions())
show(core)

assert core.name == "Core ATen"
assert not any("lstm" in name for name in core.operators)

# %%
# No operator has "lstm" in its name any more, though nearly all came from it. Five do
# arithmetic: ``addmm`` (a matrix product plus a bias), ``add``, ``mul``, ``sigmoid``
# and ``tanh``. ``full`` makes the zero states, and the rest only rearrange data.
#
# The equations, node by node
# ---------------------------
# At each time step an LSTM takes an input *x* and its states *h* and *c*. It computes
# one sum *a* and splits it into four parts, one for each gate. The gates then decide
# the new states. Below, σ is the sigmoid and ⊙ multiplies element by element.
#
# ``lstm_steps`` finds that pattern in the graph. The position of a part in the split
# tells which gate it is.

steps = guide.lstm_steps(core)
show(guide.equation_table(steps[1]), guide.step_diagram(steps[1]))

assert [step.time for step in steps] == [0, 1, 2, 3, 4]

# %%
# The dashed boxes come from outside the step: *h* and *c* from the step before, and the
# input's share of the sum. That share does not depend on the state, so one ``addmm``
# computes it for all steps at once, and each step takes a ``slice``.
#
# Here is the same step in the graph's own lines.

show(guide.gate_dump(core, time=1), guide.gate_dump(core))

assert core.counts["aten::addmm.default"] == len(steps) + 1

# %%
# Follow the shapes: the sum has 12 values, and each gate gets 3, one for each hidden
# unit. Note the ``permute`` too. It transposes the same weight matrix in every step.
#
# Why it happens
# --------------
# Two properties of the operator decide its fate.

rows = []
for name in ("aten::lstm.input", "aten::addmm.default", "aten::sigmoid.default"):
    facts = optrail.operator_facts(name)
    rows.append((f"`{name}`", facts.composite, facts.core, facts.decomposed))
show(Table(("Operator", "Composite", "Core ATen", "Decomposed"), rows))

assert [row[1:] for row in rows] == [(True, False, True), *[(False, True, False)] * 2]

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
nodes[5] = len(core.calls)
show(Table(("Time steps", "Nodes"), list(nodes.items())))

per_step = nodes[3] - nodes[2]
print(f"Each step adds {per_step} nodes.")
assert nodes[5] == nodes[2] + 3 * per_step and per_step == len(steps[1].calls)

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
rows = []
for label, graph in graphs.items():
    new = sorted(set(graph.operators) - set(graphs["LSTM"].operators))
    rows.append((label, len(graph.calls), len(guide.lstm_steps(graph)), " ".join(new)))
show(Table(("Layer", "Nodes", "LSTM steps", "New operators"), rows))

assert [row[2] for row in rows] == [2, 4, 4, 0]
assert [row[3] for row in rows] == ["", "aten::flip.default", "", "aten::sub.Tensor"]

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
assert "aten::lstm.input" in optrail.stage(kept).operators

with must_fail("Missing out variants: {'aten::lstm'}"):
    kept.to_executorch()

# %%
# The operator survives ``to_edge`` and fails at the last stage. The runtime calls only
# an operator's :term:`out variant`, the form that writes into memory planned ahead, and
# ``aten::lstm`` has none. Keeping an operator whole is for a :term:`delegate` that will
# take it over. Without one, let it decompose and go on to :doc:`Edge <3_edge>`.
