"""
Decompose: where the LSTM goes
==============================

An :doc:`exported LSTM <1_export>` is a single :term:`operator`, ``aten.lstm.input``,
and ExecuTorch has no code that runs that operator. ExecuTorch first replaces it with
simpler ones. This tutorial makes the replacement, matches the new operators to the
LSTM's equations, and shows why the layer cannot be kept whole. The model is an
``nn.LSTM`` with one input feature and three hidden units.
"""

# sphinx_gallery_thumbnail_flow = ["aten.lstm.input", "addmm, sigmoid, tanh"]

# %%
# One call becomes many
# ---------------------
# To :term:`decompose <decomposition>` an operator is to rewrite it as simpler
# operators. ExecuTorch decomposes an exported graph into :term:`Core ATen`, the small
# set of operators that PyTorch asks every :term:`backend` to implement. That normally
# happens inside ExecuTorch's ``to_edge``. Here we call ``run_decompositions``
# ourselves, so that we can look at the result.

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
# The LSTM operator is gone. Five of the new operators do arithmetic: ``addmm`` (a
# matrix product plus a bias), ``add``, ``mul``, ``sigmoid`` and ``tanh``. The operator
# ``full`` fills the initial states with zeros. The others only cut, join or reshape
# tensors.
#
# The graph also has :term:`nodes <node>` that the table leaves out, because they are
# not operators. In each :term:`time step`, ``split_with_sizes`` cuts one tensor into
# four parts, and four ``getitem`` nodes each select one part. Five time steps therefore
# add 5 × 4 = 20 ``getitem`` nodes to the table's 100 calls.

print(len(core.calls), "nodes, of which", core.counts["getitem"], "are getitem")
# sphinx_gallery_start_ignore
calls = sum(core.counts[name] for name in core.operators)
assert len(core.calls) == calls + core.counts["getitem"]
assert core.counts["getitem"] == 4 * core.counts["aten::split_with_sizes.default"] == 20
# sphinx_gallery_end_ignore

# %%
# The equations, node by node
# ---------------------------
# An LSTM carries two vectors from one time step to the next: the hidden state *h*,
# which is also its output, and the cell state *c*. Each time step computes new states,
# *h′* and *c′*, from the old states and the input *x*:
#
# 1. It computes a sum *a*. The input *x* is multiplied by the weights *Wᵢ*, and *h* by
#    the weights *Wₕ*. The sum adds up those two products and the two biases, *bᵢ* and
#    *bₕ*.
# 2. It splits *a* into four equal parts, *a₀* to *a₃*, and passes each part through the
#    sigmoid σ or through tanh. The results are the four :term:`gates <gate>`: input
#    *i*, forget *f*, cell *g* and output *o*.
# 3. It updates the states. The forget gate scales the old *c*, and the input gate
#    scales the new values *g* that are added to *c*. The output gate then scales
#    tanh(*c′*) to give *h′*.
#
# The table lists each equation beside the nodes that compute it, and the diagram shows
# how those nodes connect. Both show the second time step, whose number is 1 because we
# count from 0. In the equations, ⊙ multiplies element by element, and ᵀ transposes.

steps = guide.lstm_steps(core)
show(guide.equation_table(steps[1]), guide.step_diagram(steps[1]))
# sphinx_gallery_start_ignore
assert [step.time for step in steps] == [0, 1, 2, 3, 4]
# sphinx_gallery_end_ignore

# %%
# The dashed boxes are values that come from outside this time step. *h* and *c* come
# from the time step before. *x Wᵢᵀ + bᵢ* does not depend on the state, so a single
# ``addmm`` computes it for all five time steps at the start. Each time step then takes
# its own row of that result with ``slice``.
#
# Here is the same time step as lines of the graph. The label on the left gives the time
# step, ``t1``, and the equation that the line belongs to.

show(guide.gate_dump(core, time=1), guide.gate_dump(core))
# sphinx_gallery_start_ignore
assert core.counts["aten::addmm.default"] == len(steps) + 1
# sphinx_gallery_end_ignore

# %%
# The sum *a* has 12 values, because each of the 4 gates has one value for each of the 3
# hidden units. Notice that ``permute`` transposes *Wₕ* again in every time step,
# although those weights never change.
#
# Why it happens
# --------------
# Why was the LSTM decomposed, when ``addmm`` and ``sigmoid`` were not? PyTorch records
# two facts about every operator: whether it is *composite*, and whether it is in Core
# ATen.

for name in ("aten::lstm.input", "aten::addmm.default", "aten::sigmoid.default"):
    facts = optrail.operator_facts(name)
    print(f"{name:22} composite={facts.composite!s:6} core={facts.core}")
    # sphinx_gallery_start_ignore
    assert facts.composite == facts.decomposed == ("lstm" in name) != facts.core
    # sphinx_gallery_end_ignore

# %%
# ``aten::lstm`` is a :term:`composite operator`, which means that PyTorch itself
# implements it by calling other operators. It is not in Core ATen, so no backend is
# expected to implement it, and it is decomposed. ``addmm`` and ``sigmoid`` are in Core
# ATen, so they stay in the graph.
#
# Time is unrolled
# ----------------
# An LSTM is a loop over time steps, but the decomposed graph has no loop. It has one
# copy of the loop's body for each time step of the example input. To see that, export
# the same model with examples of different lengths, and count the nodes.


inputs, units = model.lstm.input_size, model.lstm.hidden_size


def decompose(layer, length):
    x = torch.zeros(1, length, inputs)
    return optrail.stage(torch.export.export(layer.eval(), (x,)).run_decompositions())


nodes = {length: len(decompose(model, length).calls) for length in (2, 3)}
print(f"2 steps: {nodes[2]} nodes. 3 steps: {nodes[3]}. 5 steps: {len(core.calls)}.")
per_step = nodes[3] - nodes[2]
print(f"Each step adds {per_step} nodes.")
# sphinx_gallery_start_ignore
assert len(core.calls) == nodes[2] + 3 * per_step and per_step == len(steps[1].calls)
# sphinx_gallery_end_ignore

# %%
# Writing out a loop in this way is called :term:`unrolling`. An unrolled graph accepts
# only sequences of the example's length, and a longer example gives a larger graph. On
# a microcontroller, that :doc:`costs both flash and RAM <../cortex_m4/1_cost>`.
#
# Other recurrent layers
# ----------------------
# Other recurrent layers decompose in the same way. The code below exports four of them,
# each with an example of two time steps. For each graph, it counts the nodes and the
# copies of the LSTM's equations, and lists any operator that the plain LSTM does not
# use.

layers = {
    "LSTM": nn.LSTM(inputs, units, batch_first=True),
    "Bidirectional": nn.LSTM(inputs, units, batch_first=True, bidirectional=True),
    "Two layers": nn.LSTM(inputs, units, batch_first=True, num_layers=2),
    "GRU": nn.GRU(inputs, units, batch_first=True),
}
graphs = {label: decompose(layer, 2) for label, layer in layers.items()}
rows = []
for label, graph in graphs.items():
    new = sorted(set(graph.operators) - set(graphs["LSTM"].operators))
    rows.append((label, len(graph.calls), len(guide.lstm_steps(graph)), " ".join(new)))
headers = ("Layer", "Nodes", "Copies of the LSTM equations", "New operators")
show(guide.Table(headers, rows, title="With two time steps"))
# sphinx_gallery_start_ignore
assert len(graphs["LSTM"].calls) > nodes[2]
assert [row[2] for row in rows] == [2, 4, 4, 0]
assert [row[3] for row in rows] == ["", "aten::flip.default", "", "aten::sub.Tensor"]
# sphinx_gallery_end_ignore

# %%
# - **LSTM** has one copy of the equations for each of the two time steps. It has a few
#   more nodes than our model had at that length. Our model returns only the output
#   sequence, whereas a bare ``nn.LSTM`` also returns its final states.
# - **Bidirectional** runs the two time steps once in each direction, which makes four
#   copies. ``flip`` reverses the order of time for the backward direction.
# - **Two layers** also has four copies, two for each layer, and needs no new operator.
# - **GRU** is unrolled too. The table counts 0 copies only because a GRU's equations
#   differ from an LSTM's. A GRU uses ``sub`` to blend the old state with the new one.
#
# None of these layers needs a :term:`kernel` that was written for recurrent layers.
#
# Try to keep it whole
# --------------------
# ExecuTorch's ``preserve_ops`` setting exempts an operator from decomposition. With
# that setting, ``to_edge`` does keep the LSTM. But the next step, which writes the
# file, then fails:

from executorch import exir

config = exir.EdgeCompileConfig(preserve_ops=[torch.ops.aten.lstm.input])
kept = exir.to_edge(exported, compile_config=config)
# sphinx_gallery_start_ignore
assert "aten::lstm.input" in optrail.stage(kept).operators
# sphinx_gallery_end_ignore
with must_fail("Missing out variants: {'aten::lstm'}"):
    kept.to_executorch()

# %%
# ExecuTorch's runtime plans its memory ahead, so it uses the :term:`out variant` of
# each operator: the form that writes its result into a tensor supplied by the caller.
# ``aten::lstm`` has no out variant. Preserve an operator only if you also use a
# :term:`delegate`, a backend that takes that operator out of the graph and runs it
# itself.
#
# The next tutorial covers the third stage, :doc:`Edge <3_edge>`.
